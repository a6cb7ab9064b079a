"""From an analysis to sentences, figures, report.html and MLflow runs."""
