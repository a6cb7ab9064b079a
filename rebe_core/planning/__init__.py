"""From a config to the shards and trainings that are left to compute. It loads no weights."""
