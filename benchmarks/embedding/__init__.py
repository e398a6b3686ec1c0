"""Benchmarks of the node embeddings."""
