"""The weights of sub-maximal entropy-rate random walks, in O(edges) a walk length."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_mer.linalg.eigenvector import log_leading_eigenvector
from pyg_mer.sparse import SparseMatrix, inverse_power
from pyg_mer.sparse.backends import differentiable_backend, needs_gradient

# The counts of this many lengths are held at once.
_LENGTHS_AT_ONCE = 16


def _at_lengths(
    powers: Callable[..., Tensor], step: SparseMatrix, start: Tensor, lengths: Sequence[float]
) -> Tensor:
    """`[nodes, lengths]`, from a backend's function that takes a vector through several steps."""
    longest, rows = int(max(lengths)), step.pattern.by_row
    if longest < len(lengths) and list(lengths) == list(range(len(lengths))):
        return powers(rows, step.values, start, len(lengths)).t().contiguous()
    found: dict[float, Tensor] = {}
    wanted = set(lengths)
    for first in range(0, longest + 1, _LENGTHS_AT_ONCE):
        block = powers(rows, step.values, start, min(_LENGTHS_AT_ONCE, longest - first) + 1)
        found |= {t: counts.clone() for t, counts in enumerate(block, first) if t in wanted}
        start = block[-1]
    return torch.stack([found[length] for length in lengths], dim=1)


def log_walk_counts(adjacency: SparseMatrix, lengths: Sequence[float]) -> Tensor:
    """`log(A^t 1)` for each length `t`, and its limit up to a constant a component for inf.

    Counts grow exponentially and at a different rate in each part of a graph, so no common scale
    would suit them all.
    """
    powers = differentiable_backend(adjacency.values).log_powers
    finite = [0 if length == math.inf else length for length in lengths]
    logs = _at_lengths(powers, adjacency, adjacency.values.new_zeros(adjacency.shape[0]), finite)
    if math.inf in lengths:
        check_undirected(adjacency, "The maximal-entropy walk (length inf)")
        if needs_gradient(adjacency.values):
            raise ValueError(
                "The maximal-entropy walk (length inf) has no gradient to 'edge_weight'. "
                "Detach the weights, or use a finite length."
            )
        endless = [head for head, length in enumerate(lengths) if length == math.inf]
        logs[:, endless] = log_leading_eigenvector(adjacency)[:, None]
    return logs


def log_step(adjacency: SparseMatrix, log_counts: Tensor) -> Tensor:
    """`log(A c)` from `log c`."""
    rows, values = adjacency.pattern.by_row, adjacency.values
    return differentiable_backend(values).log_powers(rows, values, log_counts, 2)[1]


def check_undirected(adjacency: SparseMatrix, what: str) -> None:
    if not torch.allclose(adjacency.mirrored().values, adjacency.values, rtol=1e-6, atol=0):
        raise ValueError(
            f"{what} needs an undirected graph with equal weights in both directions. "
            "Apply ToUndirected first."
        )


def transitions(adjacency: SparseMatrix, log_counts: Tensor, dtype: torch.dtype) -> Tensor:
    """`A[i, j] c[j]` divided by its row sums, for each column of `log c`."""
    rows, values = adjacency.pattern.by_row, adjacency.values
    return differentiable_backend(values).transitions(rows, values, log_counts, dtype)


def _unnorm(adjacency: SparseMatrix, lengths: Sequence[float], dtype: torch.dtype) -> Tensor:
    return transitions(adjacency, log_walk_counts(adjacency, lengths), dtype)


def _normalised(
    step: SparseMatrix, lengths: Sequence[float], dtype: torch.dtype, counted_backward: bool
) -> Tensor:
    """Walks on a normalised matrix, whose counts stay bounded and need no rescaling."""
    primitives = differentiable_backend(step.values)
    counts = _at_lengths(primitives.powers, step, step.values.new_ones(step.shape[0]), lengths)
    return primitives.normalised_maximum(
        step.pattern.by_row, step.values, counts, step.mirrored().values, counted_backward, dtype
    )


def _sym(adjacency: SparseMatrix, lengths: Sequence[float], dtype: torch.dtype) -> Tensor:
    scale = inverse_power(adjacency.row_sums(), 0.5)
    return _normalised(adjacency.scaled(scale, scale), lengths, dtype, counted_backward=True)


def _rw(adjacency: SparseMatrix, lengths: Sequence[float], dtype: torch.dtype) -> Tensor:
    step = adjacency.scaled(cols=inverse_power(adjacency.col_sums()))
    # Walks against the direction of a column-stochastic matrix always count 1.
    return _normalised(step, lengths, dtype, counted_backward=False)


VARIANTS = {"unnorm": _unnorm, "sym": _sym, "rw": _rw}


def walk_weights(
    adjacency: SparseMatrix, lengths: Sequence[float], variant: str, dtype: torch.dtype
) -> SparseMatrix:
    """One head for each walk length, on the pattern of a float64 `adjacency`."""
    return adjacency.with_values(VARIANTS[variant](adjacency, lengths, dtype))
