"""The run folder: predictions, trials, their keys, and their copy in a bucket."""
