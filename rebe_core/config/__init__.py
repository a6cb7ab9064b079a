"""The settings of a job: their models, their loading and the presets."""
