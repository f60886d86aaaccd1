"""One module for each command: `run(args)` does its work, and is imported only when it is asked for."""
