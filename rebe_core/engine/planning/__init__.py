"""From a config to shards, and to the machines that they need."""
