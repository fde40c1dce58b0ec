"""Tracing, networks, training, evaluation and benchmarks."""
