"""The symmetric adjacency matrix of any graph."""

import torch
from torch import Tensor

from pyg_mer.inputs import Edges
from pyg_mer.sparse.matrix import SparseMatrix


def undirected_adjacency(
    edges: Edges, dtype: torch.dtype, *, keep_loops: bool = False
) -> SparseMatrix:
    """`max(A, A^T)`, where parallel edges add up in `A`. Edges of weight 0 are left out."""
    size = edges.num_nodes
    source, target = edges.edge_index
    weight = (
        torch.ones_like(source, dtype=dtype)
        if edges.edge_weight is None
        else edges.edge_weight.to(dtype)
    )
    # The result is symmetric, so edges that come sorted by either end need no sorting here.
    row, col = (source, target) if _ascends(source) else (target, source)
    key = col.long().add(row, alpha=size)
    if not _ascends(key, strictly=True):
        key, weight = _merge(key, weight, "sum")
        row, col = key // size, key % size
    order = col.int().sort(stable=True).indices
    mirrored = row.long().add(col, alpha=size).index_select(0, order)
    opposite = weight.index_select(0, order)
    if torch.equal(mirrored, key):  # Usual, and saves sorting twice as many keys.
        weight = torch.maximum(weight, opposite)
    else:
        key, weight = _merge(torch.cat([key, mirrored]), torch.cat([weight, opposite]), "amax")
        row, col = key // size, key % size
    del key, mirrored, order, opposite
    kept = (weight > 0) if keep_loops else (weight > 0) & (row != col)
    if not kept.all():
        row, col, weight = row[kept], col[kept], weight[kept]
    return SparseMatrix.from_entries(row, col, weight, (size, size))


def _ascends(values: Tensor, *, strictly: bool = False) -> bool:
    compare = torch.gt if strictly else torch.ge
    return bool(compare(values[1:], values[:-1]).all())


def _merge(key: Tensor, weight: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    key, order = key.sort(stable=True)
    key, slot = key.unique_consecutive(return_inverse=True)
    return key, weight.new_zeros(len(key)).scatter_reduce_(0, slot, weight[order], reduce)
