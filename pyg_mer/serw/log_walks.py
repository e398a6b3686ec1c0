"""The passes over the edges for the variant `"unnorm"`, whose counts are kept as logarithms.

Matrices are square and have one value an entry. Node tensors are `[nodes, heads]`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import threshold

from pyg_mer.kernels import (
    Compressed,
    Fixed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    empty,
    entries_ahead,
    precision,
    row_parts,
    share_rows,
    tiling,
)
from pyg_mer.kernels.product import scaled, sum_by
from pyg_mer.kernels.vector import (
    exp,
    first,
    full,
    given,
    if_greater,
    load,
    maximum,
    prefetch,
    store,
)
from pyg_mer.sparse import inverse_power

LOWEST = -1e300  # Unlike -inf, it can be subtracted from itself.


def _shifter(rows: Compressed, values: Tensor) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """From `logs`, finds `A[i, j] exp(logs[j] - shift[i])`, its row sums, and the shift.

    That is the largest log in each row.
    """
    row, values = rows.groups().long(), values[:, None]
    absent = values.detach().sign().log()  # -inf for a weight of 0
    lowest = values.new_full((rows.size, 1), LOWEST)

    def shifted(logs: Tensor) -> tuple[Tensor, ...]:
        incoming = logs.index_select(0, rows.other)
        index, live = row[:, None].expand_as(incoming), incoming.detach() + absent
        shift = lowest.expand_as(logs).scatter_reduce(0, index, live, "amax")
        # Only an edge of weight 0 can exceed its row's shift; the clamp avoids 0 * inf there.
        terms = values * (incoming - shift.gather(0, index)).clamp(max=300).exp()
        return terms, sum_by(row, terms, rows.size), shift

    return shifted


@Primitive
def transitions(rows: Compressed, values: Tensor, logs: Tensor, dtype: torch.dtype) -> Tensor:
    """For each head, `A[i, j] exp(logs[j])` divided by its row sums."""
    terms, totals, _ = _shifter(rows, values)(logs)
    return scaled(rows, terms, inverse_power(totals), None).to(dtype)


@Primitive
def log_powers(
    rows: Compressed, values: Tensor, stay: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    """`[nodes, count]`: the logarithms of `c`, `A c` and so on, from `start = log c` or zeros.

    A row of zeros keeps its own logarithm, plus its entry of `stay`.
    """
    shifted = _shifter(rows, values)
    found = [values.new_zeros(rows.size) if start is None else start]
    for _ in range(count - 1):
        _, totals, shift = (each[:, 0] for each in shifted(found[-1][:, None]))
        logs = threshold(totals, 0, 1).log() + shift
        found.append(logs if stay is None else logs.where(totals > 0, found[-1] + stay))
    return torch.stack(found, dim=1)


@Kernel
def _shifted_terms(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, logs: Pointer, stay: Pointer,
    log_totals: Pointer, out: Pointer, size: int, heads: int, ahead: int, lanes: int,
) -> None:  # fmt: skip
    """Writes the terms over their sums to `out`, or for one head the log sums to `log_totals`."""
    base = job.phase * size  # A later phase reads what the one before it wrote.
    start, stop = share_rows(job, ptr, size)
    final = ptr[stop] - 1
    for row in range(start, stop):
        for next_head in range(0, heads, lanes):
            head = base + min(next_head, heads - lanes)
            shift, total = full(logs, LOWEST, lanes), full(logs, 0.0, lanes)
            for entry in range(ptr[row], ptr[row + 1]):
                if ahead:
                    prefetch(logs, col[min(entry + ahead, final)] * heads + head, lanes)
                if values[entry] > 0:
                    shift = maximum(shift, load(logs, col[entry] * heads + head, lanes))
            for entry in range(ptr[row], ptr[row + 1]):
                if values[entry] > 0:
                    total += (
                        exp(load(logs, col[entry] * heads + head, lanes) - shift) * values[entry]
                    )
            if given(log_totals):
                stays = given(stay) and first(total) == 0
                log_total = first(shift) + math.log(first(total))
                log_totals[base + row] = logs[base + row] + stay[row] if stays else log_total
                continue
            scale = if_greater(total, 0.0, full(logs, 1.0, lanes) / total, 0.0)
            for entry in range(ptr[row], ptr[row + 1]):
                term = full(logs, 0.0, lanes)
                if values[entry] > 0:
                    term = exp(load(logs, col[entry] * heads + head, lanes) - shift) * values[entry]
                store(out, entry * heads + head, term * scale)


@transitions.numba
def _transitions_compiled(
    rows: Compressed, values: Tensor, logs: Tensor, dtype: torch.dtype
) -> Tensor:
    heads = logs.size(1)
    out = empty((values.numel(), heads), precision(dtype))
    _shifted_terms(
        row_parts(rows, 16), *rows[:2], values, logs, logs.dtype, logs.dtype, out, rows.size, heads,
        entries_ahead(logs), tiling(1, heads, 8).lanes,
    )  # fmt: skip
    return out.to(dtype)


@log_powers.numba
def _log_powers_compiled(
    rows: Compressed, values: Tensor, stay: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    out = empty((count, rows.size), values.dtype)
    out[0] = 0 if start is None else start
    if count > 1:
        _shifted_terms(
            row_parts(rows, 8), *rows[:2], values, out, out.dtype if stay is None else stay,
            out[1:], out.dtype, rows.size, 1, entries_ahead(out[0]), Fixed(1), phases=count - 1,
        )  # fmt: skip
    return out.t().contiguous()
