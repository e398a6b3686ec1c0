"""The leading eigenvector of each component, accurate in its smallest entries too."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg, eigsh
from torch import Tensor

from pyg_mer.sparse import SparseMatrix

_LARGEST_DENSE = 200
# Entries below this share of the largest one are too near the solver's error to trust.
_TRUSTED = 1e-4


def log_leading_eigenvector(adjacency: SparseMatrix) -> Tensor:
    """For a symmetric, non-negative matrix. Each component has a scale of its own."""
    ptr, col, _ = adjacency.pattern.by_row
    arrays = tuple(tensor.numpy(force=True) for tensor in (adjacency.values, col, ptr))
    matrix = scipy.sparse.csr_array(arrays, shape=adjacency.shape, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    _, component = connected_components(matrix, directed=False)
    order = np.argsort(component, kind="stable")
    matrix = matrix[order][:, order]
    out = np.zeros(len(order))
    sizes = np.bincount(component)
    for end, size in zip(sizes.cumsum()[sizes > 1], sizes[sizes > 1], strict=True):
        nodes = slice(end - size, end)
        out[order[nodes]] = _log_perron_vector(matrix[nodes, nodes])
    return torch.from_numpy(out).to(adjacency.device)


def _log_perron_vector(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """The vector decays exponentially away from hubs, and the walk needs ratios of its entries.

    So the small entries are solved for again from the trusted ones, a few decades at a time.
    """
    size = matrix.shape[0]
    if size <= _LARGEST_DENSE:
        values, vectors = np.linalg.eigh(matrix.toarray())
    else:
        values, vectors = eigsh(matrix, k=1, which="LA", v0=np.ones(size), ncv=40)
    matrix = matrix / values[-1]
    part, log_scale = np.abs(vectors[:, -1]), 0.0
    out = np.full(size, -np.inf)
    rest = np.arange(size)
    while True:
        trusted = part >= _TRUSTED * part.max()
        out[rest[trusted]] = np.log(part[trusted]) + log_scale
        rest = rest[~trusted]
        if len(rest) == 0:
            return out
        rows = matrix[rest]
        log_scale = out[rows.indices].max()
        inflow = rows @ np.exp(np.minimum(out - log_scale, 0))
        log_scale += np.log(inflow.max())
        system = scipy.sparse.eye_array(len(rest)) - rows[:, rest]
        part = np.abs(cg(system, inflow / inflow.max(), rtol=1e-13)[0])
