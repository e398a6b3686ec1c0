"""The symmetric adjacency matrix of any graph, and its connected components."""

import torch
from torch import Tensor

from pyg_mer.inputs import Edges
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.backends import backend


def undirected_adjacency(
    edges: Edges, dtype: torch.dtype, *, keep_loops: bool = False
) -> SparseMatrix:
    """`max(A, A^T)`, where parallel edges add up in `A`. Edges of weight 0 are left out.

    No gradient reaches the weights.
    """
    edge_index, weight, size = edges
    weight = None if weight is None else weight.detach()
    by_row, values = backend(edge_index).symmetrised(edge_index, weight, size, dtype, keep_loops)
    return SparseMatrix(Pattern((size, size), by_row), values)


def connected_components(adjacency: SparseMatrix) -> tuple[int, Tensor]:
    """The number of components of a symmetric matrix without zero entries, and each node's."""
    return backend(adjacency.values).components(adjacency.pattern.by_row)
