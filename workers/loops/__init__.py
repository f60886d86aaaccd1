"""One loop for each way in which a trainer reaches its rows."""
