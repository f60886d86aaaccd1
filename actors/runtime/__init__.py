"""What rayps needs of Ray itself: the connection, the nodes, calls, and what is installed where."""
