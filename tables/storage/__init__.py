"""One shard's partition of a table, in mapped memory: the key index, the rows, admission and eviction."""
