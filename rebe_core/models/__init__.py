"""Finding a checkpoint, reading its shape, and loading it on a device or over several ranks."""
