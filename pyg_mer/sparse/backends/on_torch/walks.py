"""The passes over the edges that walk weights take. Autograd sees through all of them.

Matrices are square and have one value an entry. Node tensors are `[nodes, heads]`.
"""

import torch
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .structure import pair_keys


def inverse_power(values: Tensor, exponent: float = 1.0) -> Tensor:
    """`values ** -exponent`, with 0 for 0 in the result and in its gradient."""
    return torch.where(values > 0, values, torch.inf).pow(-exponent)


def _sums(row: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, row, values)


def scaled(rows: Compressed, values: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    """The values of `diag(left) @ matrix @ diag(right)`."""
    if left is not None:
        values = values * left.index_select(0, rows.groups())
    return values if right is None else values * right.index_select(0, rows.other)


def mirrored(rows: Compressed, cols: Compressed, values: Tensor) -> Tensor:
    """`A^T` on the entries of `A`, shared among repeated entries in proportion to their values."""
    row = rows.groups()
    keys, opposite = pair_keys(row, rows.other), pair_keys(rows.other, row)
    pair, found = torch.searchsorted(keys, keys), torch.searchsorted(keys, opposite)
    found = found.clamp_(max=len(keys) - 1)
    totals = _sums(pair, values, len(keys))
    share = values / totals.where(totals > 0, torch.inf).index_select(0, pair)
    return share * totals.index_select(0, found) * (keys.index_select(0, found) == opposite)


def normalised_maximum(
    rows: Compressed,
    forward: Tensor,
    counts: Tensor,
    backward: Tensor,
    counted_backward: bool,
    dtype: torch.dtype,
) -> Tensor:
    """`R^-1/2 S R^-1/2` for each head, where `R` holds the row sums of `S`.

    `S[i, j]` is the larger of `forward[i, j] * counts[j]` and `backward[i, j]`, the latter times
    `counts[i]` if `counted_backward`.
    """
    row, backward = rows.groups(), backward[:, None]
    if counted_backward:
        backward = backward * counts.index_select(0, row)
    larger = torch.maximum(forward[:, None] * counts.index_select(0, rows.other), backward)
    scale = inverse_power(_sums(row, larger, rows.size), 0.5)
    return scaled(rows, larger, scale, scale).to(dtype)


def _shifted_terms(rows: Compressed, values: Tensor, logs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`A[i, j] exp(logs[j] - shift[i])`, its row sums, and the shift: the row's largest log."""
    row, values = rows.groups(), values[:, None]
    incoming = logs.index_select(0, rows.other)
    live = incoming.detach().where(values > 0, -torch.inf)
    shift = torch.full_like(logs, -torch.inf)
    shift = shift.scatter_reduce_(0, row[:, None].long().expand_as(live), live, "amax")
    shift = shift.nan_to_num(neginf=0)
    # Only an edge of weight 0 can exceed its row's shift; the clamp avoids 0 * inf there.
    terms = values * (incoming - shift.index_select(0, row)).clamp(max=300).exp()
    return terms, _sums(row, terms, rows.size), shift


def transitions(rows: Compressed, values: Tensor, logs: Tensor, dtype: torch.dtype) -> Tensor:
    """For each head, `A[i, j] exp(logs[j])` divided by its row sums."""
    terms, totals, _ = _shifted_terms(rows, values, logs)
    return scaled(rows, terms, inverse_power(totals), None).to(dtype)


def log_powers(rows: Compressed, values: Tensor, start: Tensor, count: int) -> Tensor:
    """`powers`, with logarithms for vectors."""
    found = [start]
    for _ in range(count - 1):
        _, totals, shift = _shifted_terms(rows, values, found[-1][:, None])
        found.append(
            (totals.where(totals > 0, 1).log() + shift).where(totals > 0, -torch.inf)[:, 0]
        )
    return torch.stack(found)
