"""Unsupervised node embeddings."""

from pyg_mer.embedding.embedding_propagation import EmbeddingPropagation
from pyg_mer.embedding.low_rank import LowRankEmbedding

__all__ = ["EmbeddingPropagation", "LowRankEmbedding"]
