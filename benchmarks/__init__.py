"""Benchmarks that compare Matrix with its peers. Run them with `python -m benchmarks`."""
