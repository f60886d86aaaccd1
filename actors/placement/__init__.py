"""Finding CPUs and GPUs for a job's trainers."""
