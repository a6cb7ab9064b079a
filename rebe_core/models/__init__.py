"""From prompts to label scores: the protocol of a model, and its back ends."""
