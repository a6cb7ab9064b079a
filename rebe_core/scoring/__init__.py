"""From examples to prompts, tokens and label scores."""
