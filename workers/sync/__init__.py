"""How a trainer's rows and dense weights stay in step with the shards. Each mode picks from these parts."""
