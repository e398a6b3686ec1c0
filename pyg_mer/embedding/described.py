"""The nodes of one graph as rows of numbers, for methods that learn from labels."""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_mer.embedding.graph import on_adjacency
from pyg_mer.embedding.low_rank.model import LowRankEmbedding
from pyg_mer.embedding.sources import single
from pyg_mer.sparse import Features, SparseMatrix


class Described(NamedTuple):
    embedding: Tensor  # that of `LowRankEmbedding`, always stretched in full
    features: Features | None  # each node's own, without units or gaps. None without columns.


def describe(
    x: Any, adjacency: SparseMatrix, embedding_dim: int = 512, progress: bool | None = None
) -> Described:
    """Reads the caller's `x` once, for a graph that is checked and undirected already."""
    graphs = single(on_adjacency(x, adjacency))
    model = LowRankEmbedding(embedding_dim)
    # A few telling columns among many leave a faint Z, and the labels can judge what it found.
    model._fades = False
    embedding, prepared = model._fit_and_embed(graphs, progress, None)
    return Described(embedding, None if prepared is None else prepared.x)
