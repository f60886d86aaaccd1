"""OWL-QN: full-batch quasi-Newton with an L1 penalty. Trainers sum gradients, and shards keep the vectors."""
