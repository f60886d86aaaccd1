"""Starting a job's processes: the interface that Ray implements, and threads that stand in for it locally."""
