"""Benchmarks beside other libraries. Run them with scripts/benchmark."""
