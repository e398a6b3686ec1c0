"""The passes over the edges that walk weights take. Autograd sees through all of them.

Matrices are square and have one value an entry. Node tensors are `[nodes, heads]`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import threshold

from pyg_mer.sparse.backends.compressed import Compressed

from .product import product, row_sums, sum_by
from .structure import pair_keys


def inverse_power(values: Tensor, exponent: float = 1.0) -> Tensor:
    """`values ** -exponent`, with 0 for 0 in the result and in its gradient."""
    return threshold(values, 0, torch.inf).pow(-exponent)


def scaled(rows: Compressed, values: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    """The values of `diag(left) @ matrix @ diag(right)`."""
    if left is not None:
        values = values * left.index_select(0, rows.groups())
    return values if right is None else values * right.index_select(0, rows.other)


def mirrored(rows: Compressed, values: Tensor) -> Tensor:
    """`A^T` on the entries of `A`, shared among repeated entries in proportion to their values."""
    row = rows.groups()
    keys, opposite = pair_keys(row, rows.other), pair_keys(rows.other, row)
    pair, found = torch.searchsorted(keys, keys), torch.searchsorted(keys, opposite)
    found = found.clamp_(max=len(keys) - 1)
    totals = sum_by(pair, values, len(keys))
    share = values / threshold(totals, 0, torch.inf).index_select(0, pair)
    return share * totals.index_select(0, found) * (keys.index_select(0, found) == opposite)


def normalised_steps(
    rows: Compressed, cols: Compressed, values: Tensor, symmetric: bool
) -> tuple[Tensor, Tensor]:
    """`B` and its `mirrored` values, where `B` is `A` over its column sums, or `D^-1/2 A D^-1/2`.

    `D` holds the row sums, or for a node that only sends its column sum.
    """
    degree = sum_by(rows.other, values, rows.size)
    if symmetric:
        received = row_sums(rows, values)
        scale = inverse_power(received.where(received > 0, degree), 0.5)
        step = scaled(rows, values, scale, scale)
    else:
        step = scaled(rows, values, None, inverse_power(degree))
    return step, mirrored(rows, step)


def powers(
    rows: Compressed, values: Tensor, add: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    """`[nodes, count]`: `start` or ones, the matrix times that plus `add`, and so on."""
    found = [values.new_ones(rows.size) if start is None else start]
    for _ in range(count - 1):
        if values.requires_grad or values.numel() == 0:
            step = row_sums(rows, values * found[-1].index_select(0, rows.other))
        else:
            step = product(rows._replace(order=None), values, found[-1][:, None], None)[:, 0]
        found.append(step if add is None else step + add)
    return torch.stack(found, dim=1)


def normalised_maximum(
    rows: Compressed,
    forward: Tensor,
    counts: Tensor,
    backward: Tensor,
    counted_backward: bool,
    dtype: torch.dtype,
) -> Tensor:
    """`R^-1/2 S R^-1/2` for each head, where `R` holds the row sums of `S`, or 1 for 0.

    `S[i, j]` is the larger of `forward[i, j] * counts[j]` and `backward[i, j]`, the latter times
    `counts[i]` if `counted_backward`.
    """
    row, backward = rows.groups(), backward[:, None]
    if counted_backward:
        backward = backward * counts.index_select(0, row)
    larger = torch.maximum(forward[:, None] * counts.index_select(0, rows.other), backward)
    scale = threshold(sum_by(row, larger, rows.size), 0, 1).rsqrt()
    return (larger * scale.index_select(0, row) * scale.index_select(0, rows.other)).to(dtype)


def _shifter(rows: Compressed, values: Tensor) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """From `logs`, finds `A[i, j] exp(logs[j] - shift[i])`, its row sums, and the shift.

    That is the largest log in each row.
    """
    row, values = rows.groups().long(), values[:, None]
    absent = values.detach().sign().log()  # -inf for a weight of 0
    lowest = values.new_full((rows.size, 1), -1e300)

    def shifted(logs: Tensor) -> tuple[Tensor, ...]:
        incoming = logs.index_select(0, rows.other)
        index, live = row[:, None].expand_as(incoming), incoming.detach() + absent
        shift = lowest.expand_as(logs).scatter_reduce(0, index, live, "amax")
        # Only an edge of weight 0 can exceed its row's shift; the clamp avoids 0 * inf there.
        terms = values * (incoming - shift.gather(0, index)).clamp(max=300).exp()
        return terms, sum_by(row, terms, rows.size), shift

    return shifted


def transitions(rows: Compressed, values: Tensor, logs: Tensor, dtype: torch.dtype) -> Tensor:
    """For each head, `A[i, j] exp(logs[j])` divided by its row sums."""
    terms, totals, _ = _shifter(rows, values)(logs)
    return scaled(rows, terms, inverse_power(totals), None).to(dtype)


def log_powers(
    rows: Compressed, values: Tensor, stay: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    """`powers` in logarithms. A row of zeros keeps its own, plus its entry of `stay`."""
    shifted, found = (
        _shifter(rows, values),
        [values.new_zeros(rows.size) if start is None else start],
    )
    for _ in range(count - 1):
        _, totals, shift = (each[:, 0] for each in shifted(found[-1][:, None]))
        logs = threshold(totals, 0, 1).log() + shift
        found.append(logs if stay is None else logs.where(totals > 0, found[-1] + stay))
    return torch.stack(found, dim=1)
