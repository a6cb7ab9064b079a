"""From examples and a query to text and tokens that fit a model's context window."""
