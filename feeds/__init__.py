"""Files to batches.

`schema.columns.describe` gives each column a role, once for a job. `splitting.plan.Plan` cuts the input into
splits that say where their rows lie, and `splitting.splits.splits` reads it in one process. A `reader.Reader` parses a
split into a `batch.Batch`.
"""
