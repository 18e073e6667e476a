"""Benchmarks of xkmeans beside its peers. Run `python -m bench --help` from the repository."""
