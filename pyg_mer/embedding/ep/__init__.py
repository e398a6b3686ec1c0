"""Embedding Propagation."""
