"""From stored predictions to tables of statistics. It needs neither a model nor Ray."""
