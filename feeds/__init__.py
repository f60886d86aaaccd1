"""Files to batches.

`schema.columns.describe` gives each column a role, once for a job. `splitting.splits.splits` deals the input out as
splits, and in each trainer a `reader.Reader` parses a split into a `batch.Batch`.
"""
