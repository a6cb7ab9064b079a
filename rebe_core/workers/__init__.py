"""What a process does with the model that it holds. Nothing here imports Ray."""
