"""The coordinator: it starts a job's workers, hands out the data, and tests, saves and recovers."""
