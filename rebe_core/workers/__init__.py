"""What an actor does with its model. Nothing here imports Ray."""
