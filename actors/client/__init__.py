"""What a driver needs when it is not on the cluster: calls through Ray Client, and copies of its files."""
