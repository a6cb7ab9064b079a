"""From prompts to label scores, by the fastest route that is exact for the model."""
