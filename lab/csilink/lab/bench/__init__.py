"""Benchmarks of csilink against the paper's method in eager PyTorch, and against bare gRPC."""
