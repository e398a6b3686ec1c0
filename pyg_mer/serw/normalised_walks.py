"""The passes over the edges for walks on a normalised matrix: the variants `"rw"` and `"sym"`.

Matrices are square and have one value an entry. Node tensors are `[nodes, heads]`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numba import int64
from torch import Tensor
from torch.nn.functional import threshold

from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    empty,
    entries_ahead,
    jit,
    precision,
    row_parts,
    share_rows,
    tiling,
)
from pyg_mer.kernels.product import product, row_sums, scaled, sum_by
from pyg_mer.kernels.structure import pair_keys
from pyg_mer.kernels.vector import (
    advanced,
    full,
    given,
    if_greater,
    load,
    maximum,
    prefetch,
    sqrt,
    store,
)
from pyg_mer.sparse import inverse_power

_LENGTHS_AT_ONCE = 16  # The counts of this many lengths are held at once.


def mirrored(rows: Compressed, values: Tensor) -> Tensor:
    """`A^T` on the entries of `A`, shared among repeated entries in proportion to their values."""
    row = rows.groups()
    keys, opposite = pair_keys(row, rows.other), pair_keys(rows.other, row)
    pair, found = torch.searchsorted(keys, keys), torch.searchsorted(keys, opposite)
    found = found.clamp_(max=len(keys) - 1)
    totals = sum_by(pair, values, len(keys))
    share = values / threshold(totals, 0, torch.inf).index_select(0, pair)
    return share * totals.index_select(0, found) * (keys.index_select(0, found) == opposite)


def at_lengths(powers: Callable[[Tensor | None, int], Tensor], lengths: Sequence[float]) -> Tensor:
    """`[nodes, lengths]`, from a function that takes counts through several steps."""
    if list(lengths) == list(range(len(lengths))):
        return powers(None, len(lengths))
    found: dict[float, Tensor] = {}
    wanted, longest, start = set(lengths), int(max(lengths)), None
    for first in range(0, longest + 1, _LENGTHS_AT_ONCE):
        block = powers(start, min(_LENGTHS_AT_ONCE, longest - first) + 1).unbind(1)
        found |= {t: counts.clone() for t, counts in enumerate(block, first) if t in wanted}
        start = block[-1]
    return torch.stack([found[length] for length in lengths], dim=1)


@Primitive
def normalised_walks(
    rows: Compressed, cols: Compressed, values: Tensor, stuck: Tensor | None,
    lengths: Sequence[float], symmetric: bool, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """`R^-1/2 S R^-1/2` for each length `t`, where `R` holds the row sums of `S`, or 1 for 0.

    `B` is `A` over its column sums, or if `symmetric` it is `D^-1/2 A D^-1/2`. `D` holds the row
    sums, or for a node that only sends its column sum. With `c = B^t 1`, `S[i, j]` is the larger of
    `B[i, j] c[j]` and `B[j, i]`, the latter times `c[i]` if `symmetric`: walks against the
    direction of a column-stochastic matrix always count 1. So does a walk at a `stuck` node.
    """
    degree = sum_by(rows.other, values, rows.size)
    if symmetric:
        received = row_sums(rows, values)
        scale = inverse_power(received.where(received > 0, degree), 0.5)
        step = scaled(rows, values, scale, scale)
    else:
        step = scaled(rows, values, None, inverse_power(degree))

    def powers(start: Tensor | None, count: int) -> Tensor:
        found = [step.new_ones(rows.size) if start is None else start]
        for _ in range(count - 1):
            if step.requires_grad or step.numel() == 0:
                longer = row_sums(rows, step * found[-1].index_select(0, rows.other))
            else:
                longer = product(rows._replace(order=None), step, found[-1][:, None], None)[:, 0]
            found.append(longer if stuck is None else longer + stuck)
        return torch.stack(found, dim=1)

    counts, row, back = at_lengths(powers, lengths), rows.groups(), mirrored(rows, step)[:, None]
    back = back * counts.index_select(0, row) if symmetric else back
    larger = torch.maximum(step[:, None] * counts.index_select(0, rows.other), back)
    scale = threshold(sum_by(row, larger, rows.size), 0, 1).rsqrt()
    return (larger * scale.index_select(0, row) * scale.index_select(0, rows.other)).to(dtype)


@Kernel
def _walks(
    job: Job, ptr: Pointer, col: Pointer, col_ptr: Pointer, row_of: Pointer, order: Pointer,
    values: Pointer, stuck: Pointer, head_of: Pointer, step: Pointer, back: Pointer,
    latest: Pointer, out: Pointer, size: int, heads: int, longest: int, symmetric: int, ahead: int,
    lanes: int,
) -> None:  # fmt: skip
    """Two phases for `B` and its mirror image, one for each length, and two for the result."""
    # `latest` starts with the last two powers, which are compact as they are read at random.
    counts = advanced(latest, 2 * size)
    scale, length = advanced(counts, size * heads), job.phase - 2
    if length < 0:
        _normalised_steps(
            job, ptr, col, col_ptr, row_of, order, values, scale, step, back, size, symmetric, ahead
        )
    elif length <= longest:
        start, stop = share_rows(job, ptr, size)
        new, head = size * (length & 1), head_of[length] if given(head_of) else length
        for row in range(start, stop):
            total = 1.0
            if length:
                total = stuck[row] if given(stuck) else 0.0
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    total += step[entry] * latest[size - new + col[entry]]
            latest[new + row] = total
            if head >= 0:
                counts[row * heads + head] = total
    else:
        _normalised_maximum(
            Job(length - longest - 1, job.part, job.parts), ptr, col, step, counts, back, scale,
            out, size, heads, symmetric, ahead, lanes,
        )  # fmt: skip


@jit
def _normalised_steps(
    job: Job, ptr: Pointer, col: Pointer, col_ptr: Pointer, row_of: Pointer, order: Pointer,
    values: Pointer, scale: Pointer, step: Pointer, mirrored: Pointer, size: int, symmetric: int,
    ahead: int,
) -> None:  # fmt: skip
    """The first phase finds the degrees. The second walks along each row and its column at once."""
    start, stop = share_rows(job, ptr, size)
    for row in range(start, stop):
        entry, our_end = int64(ptr[row]), int64(ptr[row + 1])
        theirs, their_end = int64(col_ptr[row]), int64(col_ptr[row + 1])
        if job.phase == 0:
            degree = 0.0
            for ours in range(entry, our_end if symmetric else entry):
                degree += values[ours]
            for place in range(theirs, theirs if degree > 0 else their_end):
                prefetch(values, order[min(place + ahead, ptr[size] - 1)], 1)
                degree += values[order[place]]
            scale[row] = 1 / (math.sqrt(degree) if symmetric else degree) if degree > 0 else 0.0
            continue
        while entry < our_end:
            node, end, total, opposite = col[entry], entry, 0.0, 0.0
            while end < our_end and col[end] == node:
                total += values[end]
                end += 1
            while theirs < their_end and row_of[theirs] <= node:
                prefetch(values, order[min(theirs + ahead, ptr[size] - 1)], 1)
                opposite += values[order[theirs]] if row_of[theirs] == node else 0.0
                theirs += 1
            forward, backward = scale[node], scale[row]
            if symmetric:
                forward = backward = forward * backward
            while entry < end:
                step[entry] = values[entry] * forward
                mirrored[entry] = values[entry] / total * opposite * backward if total > 0 else 0.0
                entry += 1


@jit
def _normalised_maximum(
    job: Job, ptr: Pointer, col: Pointer, forward: Pointer, counts: Pointer, backward: Pointer,
    scale: Pointer, out: Pointer, size: int, heads: int, counted_backward: int, ahead: int,
    lanes: int,
) -> None:  # fmt: skip
    """The first phase sums the rows, and the second scales by them."""
    start, stop = share_rows(job, ptr, size)
    final = ptr[stop] - 1
    zero, one = full(counts, 0.0, lanes), full(counts, 1.0, lanes)
    for row in range(start, stop):
        for next_head in range(0, heads, lanes):
            head = min(next_head, heads - lanes)
            ours, total = row * heads + head, zero
            own_counts = load(counts, ours, lanes) if counted_backward else one
            for entry in range(ptr[row], ptr[row + 1]):
                if ahead:
                    later = col[min(entry + ahead, final)] * heads + head
                    prefetch(counts, later, lanes)
                    if job.phase:
                        prefetch(scale, later, lanes)
                theirs = col[entry] * heads + head
                larger = maximum(
                    load(counts, theirs, lanes) * forward[entry], own_counts * backward[entry]
                )
                if job.phase:
                    both = load(scale, ours, lanes) * load(scale, theirs, lanes)
                    store(out, entry * heads + head, larger * both)
                total += larger
            if not job.phase:
                store(scale, ours, if_greater(total, 0.0, one / sqrt(total), 1.0))


@normalised_walks.numba
def _normalised_walks_compiled(
    rows: Compressed, cols: Compressed, values: Tensor, stuck: Tensor | None,
    lengths: Sequence[float], symmetric: bool, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    wanted, size, entries = sorted(map(int, set(lengths))), rows.size, values.numel()
    heads = len(wanted)
    head_of: Any = torch.int32
    if wanted[-1] >= heads:
        head_of = torch.full((wanted[-1] + 1,), -1, dtype=torch.int32, device="cpu")
        head_of[wanted] = torch.arange(heads, dtype=torch.int32, device="cpu")
    scratch = [empty(n, values.dtype) for n in ((entries,), (entries,), (2 * size, heads + 1))]
    out = empty((entries, heads), precision(dtype))
    _walks(
        row_parts(rows, 3), *rows[:2], *cols, values, values.dtype if stuck is None else stuck,
        head_of, *scratch, out, size, heads, wanted[-1], int(symmetric),
        entries_ahead(scratch[2], values.nbytes), tiling(1, heads, 8).lanes, phases=wanted[-1] + 5,
    )  # fmt: skip
    return (out if wanted == list(lengths) else out[:, [wanted.index(int(t)) for t in lengths]]).to(
        dtype
    )
