"""The connected components of a graph."""

import scipy.sparse
import torch
from torch import Tensor

from pyg_mer.sparse import SparseMatrix


def to_scipy(matrix: SparseMatrix) -> scipy.sparse.csr_array:
    """A copy on the CPU."""
    ptr, col, _ = matrix.pattern.by_row
    arrays = tuple(tensor.numpy(force=True) for tensor in (matrix.values, col, ptr))
    return scipy.sparse.csr_array(arrays, shape=matrix.shape, copy=True)


def connected_components(adjacency: SparseMatrix) -> tuple[int, Tensor]:
    """The number of components of a symmetric matrix without zero entries, and each node's."""
    # On a symmetric matrix the strong components are the same, and SciPy transposes nothing.
    count, component = scipy.sparse.csgraph.connected_components(
        to_scipy(adjacency), connection="strong"
    )
    return count, torch.from_numpy(component).to(adjacency.device, torch.int64)
