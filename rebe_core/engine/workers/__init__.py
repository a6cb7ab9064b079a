"""What holds a model and scores shards with it."""
