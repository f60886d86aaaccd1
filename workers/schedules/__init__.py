"""What a job trains on next, and when it has finished: passes, early stopping, fixed steps or OWL-QN."""
