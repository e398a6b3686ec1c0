"""The leading eigenvector of each component, accurate in its smallest entries too.

Iterations suit most graphs, but need as many steps as a long, thin one has nodes. Such a graph has
a narrow band, which is quick to factorise. So each task iterates until that has cost as much as
factorising would, and then factorises.
"""

import math

import numpy as np
import scipy.sparse
import torch
from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, cg, eigsh
from torch import Tensor

from pyg_mer.sparse import SparseMatrix

_LARGEST_DENSE = 200
_TIED = 1e-12
_LANCZOS_VECTORS = 40
# Bisection halves the interval around the eigenvalue once for each bit of a float64.
_BISECTIONS = 52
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
        part = matrix[nodes, nodes]
        value, vector = _leading_pair(part)
        out[order[nodes]] = _refined_logs(part / value, vector)
    return torch.from_numpy(out).to(adjacency.device)


class _Band:
    """A symmetric matrix, renumbered so that its entries lie near the diagonal."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
        self.lower = scipy.sparse.tril(matrix[self.order][:, self.order], format="coo")
        self.width = int((self.lower.row - self.lower.col).max(initial=0))
        self.cost = matrix.shape[0] * (self.width + 1) ** 2

    def factor(self, shift: float) -> np.ndarray:
        """The Cholesky factor of `shift I - matrix`. Entry `[d, j]` is that of row `j + d`."""
        band = np.zeros((self.width + 1, len(self.order)), order="F")
        band[self.lower.row - self.lower.col, self.lower.col] = -self.lower.data
        band[0] += shift
        return cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def restored(self, values: np.ndarray) -> np.ndarray:
        return values[np.argsort(self.order)]


def _leading_pair(matrix: scipy.sparse.csr_array) -> tuple[float, np.ndarray]:
    size = matrix.shape[0]
    if size <= _LARGEST_DENSE:
        values, vectors = np.linalg.eigh(matrix.toarray())
        # Rounding cannot tell tied vectors apart. Walks start from every node, as Lanczos does.
        tied = vectors[:, values >= values[-1] * (1 - _TIED)]
        return values[-1], np.abs(tied @ tied.sum(0))
    band = _Band(matrix)
    restart_cost = _LANCZOS_VECTORS * (matrix.nnz + 4 * _LANCZOS_VECTORS * size)
    restarts = min(math.ceil(_BISECTIONS * band.cost / restart_cost), 2**31 - 1)
    try:
        values, vectors = eigsh(
            matrix, k=1, which="LA", v0=np.ones(size), ncv=_LANCZOS_VECTORS, maxiter=restarts
        )
    except ArpackNoConvergence:
        return _bisected_pair(band, 2 * matrix.sum(1).max())
    return values[-1], np.abs(vectors[:, -1])


def _bisected_pair(band: _Band, above: float) -> tuple[float, np.ndarray]:
    """A shift lies above the leading eigenvalue exactly if it can be factorised."""
    below = 0.0
    while below < (middle := (below + above) / 2) < above:
        try:
            band.factor(middle)
            above = middle
        except LinAlgError:
            below = middle
    factor, vector = band.factor(above), np.ones(len(band.order))
    for _ in range(4):  # Inverse iteration, at a shift that is exact but for rounding.
        vector = cho_solve_banded((factor, True), vector / vector.max(), check_finite=False)
    return above, band.restored(vector)


def _refined_logs(matrix: scipy.sparse.csr_array, part: np.ndarray) -> np.ndarray:
    """The logarithm of an eigenvector of eigenvalue 1, from its largest entries.

    It decays exponentially away from hubs, and the walk needs ratios of its entries. So the small
    ones are solved for again from the trusted ones, a few decades at a time or all at once.
    """
    out, rest = np.full(len(part), -np.inf), np.arange(len(part))
    log_scale, spent = 0.0, 0
    while True:
        trusted = part >= _TRUSTED * part.max()
        out[rest[trusted]] = np.log(part[trusted]) + log_scale
        rest = rest[~trusted]
        if len(rest) == 0:
            return out
        rows = matrix[rest]
        log_scale = out[rows.indices].max()
        band = _Band(inner := rows[:, rest])
        spent += _LANCZOS_VECTORS * (inner.nnz + len(rest))  # About what the iteration takes.
        if spent >= band.cost:
            terms = np.log(rows.data) + out[rows.indices]
            out[rest] = _log_solve(band, np.logaddexp.reduceat(terms, rows.indptr[:-1]))
            return out
        inflow = rows @ np.exp(np.minimum(out - log_scale, 0))
        log_scale += np.log(inflow.max())
        system = scipy.sparse.eye_array(len(rest)) - inner
        part = np.abs(cg(system, inflow / inflow.max(), rtol=1e-13)[0])


def _log_solve(band: _Band, log_rhs: np.ndarray) -> np.ndarray:
    """Solves `(I - matrix) x = rhs` in logarithms: the factor's signs leave nothing to subtract."""
    with np.errstate(divide="ignore"):
        factor = np.log(np.abs(band.factor(1 + 1e-13)))
    diagonal, below = factor[0], factor[1:].T
    logs = np.append(log_rhs[band.order], np.full(band.width, -np.inf))
    for node in range(len(diagonal)):
        logs[node] -= diagonal[node]
        later = logs[node + 1 : node + 1 + band.width]
        np.logaddexp(later, below[node] + logs[node], out=later)
    for node in reversed(range(len(diagonal))):
        terms = below[node] + logs[node + 1 : node + 1 + band.width]
        logs[node] = np.logaddexp.reduce(terms, initial=logs[node]) - diagonal[node]
    return band.restored(logs[: len(diagonal)])
