"""OWL-QN's points and gradients, which each shard keeps beside its partitions."""
