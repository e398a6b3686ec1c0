"""Unsupervised node embeddings. The files here hold what both models share."""

from pyg_mer.embedding.ep.model import EmbeddingPropagation
from pyg_mer.embedding.low_rank.model import LowRankEmbedding

__all__ = ["EmbeddingPropagation", "LowRankEmbedding"]
