"""Sharded tables in mapped memory: key index, rows, update rules, clients and the saved form."""
