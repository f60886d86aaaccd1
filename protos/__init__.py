"""The job schema, and reading and checking a job file."""
