"""The nodes of one graph as rows of numbers, for methods that learn from labels."""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_mer import inputs
from pyg_mer.checks import check_same_device
from pyg_mer.embedding.graph import on_adjacency
from pyg_mer.embedding.low_rank.model import LowRankEmbedding
from pyg_mer.sparse import Features, SparseMatrix


class Described(NamedTuple):
    embedding: Tensor  # that of `LowRankEmbedding`
    features: Features | None  # each node's own, without their units. None if `x` has no columns.


def describe(x: Any, adjacency: SparseMatrix, embedding_dim: int = 512) -> Described:
    """Reads the caller's `x` once, for a graph that is checked and undirected already."""
    x = inputs.as_tensor("x", x)
    if not inputs.is_matrix(x):
        inputs.check_dense_features(x, batched=False)
    check_same_device("x", inputs.device_of(x), "y", adjacency.device)
    if x.size(0) != adjacency.shape[0]:
        raise ValueError(
            f"'x' has {x.size(0)} rows but 'y' has {adjacency.shape[0]}. Give every node one row."
        )
    model = LowRankEmbedding(embedding_dim)
    embedding, prepared = model._fit_and_embed(on_adjacency(x, adjacency), None)
    return Described(embedding, None if prepared is None else prepared.x)
