"""The study of benchmarks/README.md."""
