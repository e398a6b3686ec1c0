"""Unsupervised node embeddings."""
