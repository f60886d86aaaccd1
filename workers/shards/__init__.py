"""A job's or a Cluster's shards as a whole: where they are, reaching them, and changing that while they serve."""
