"""The passes over the edges that walk weights take, with all heads in one vector."""

import math

import torch
from numba import int64
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.tensors import precision

from .launch import Job, Kernel, Pointer, count_parts, share_rows
from .memory import empty
from .tiles import entries_ahead, tiling
from .vector import exp, first, full, given, if_greater, load, maximum, prefetch, sqrt, store

LOWEST = -1e300  # Unlike -inf, it can be subtracted from itself.


def _parts(rows: Compressed, cost: int) -> int:
    return count_parts(cost * (rows.other.numel() + 4 * rows.size))


@Kernel
def _scaled(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, left: Pointer, right: Pointer,
    out: Pointer, rows: int,
) -> None:  # fmt: skip
    start, stop = share_rows(job, ptr, rows)
    for row in range(start, stop):
        for entry in range(ptr[row], ptr[row + 1]):
            value = values[entry] * left[row] if given(left) else values[entry]
            out[entry] = value * right[col[entry]] if given(right) else value


def scaled(rows: Compressed, values: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    dtype = precision(values.dtype)
    sides = (dtype if side is None else side.to(dtype) for side in (left, right))
    out = empty(values.shape, dtype)
    _scaled(_parts(rows, 1), rows.ptr, rows.other, values.to(dtype), *sides, out, rows.size)
    return out.to(values.dtype)


@Kernel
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


def normalised_steps(
    rows: Compressed, cols: Compressed, values: Tensor, symmetric: bool
) -> tuple[Tensor, Tensor]:
    scale, *out = (
        empty(shape, values.dtype) for shape in ((rows.size,), values.shape, values.shape)
    )
    _normalised_steps(
        _parts(rows, 4), *rows[:2], *cols, values, scale, *out, rows.size, int(symmetric),
        entries_ahead(values), phases=2,
    )  # fmt: skip
    return out[0], out[1]


@Kernel
def _powers(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, add: Pointer, initial: Pointer,
    latest: Pointer, out: Pointer, size: int, count: int,
) -> None:  # fmt: skip
    """A phase a power. `latest` holds the last two compactly, as they are read at random."""
    start, stop = share_rows(job, ptr, size)
    new = size * (job.phase & 1)
    for row in range(start, stop):
        if job.phase == 0:
            total = initial[row] if given(initial) else 1.0
        else:
            total = add[row] if given(add) else 0.0
            for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                total += values[entry] * latest[size - new + col[entry]]
        latest[new + row] = out[row * count + job.phase] = total


def powers(
    rows: Compressed, values: Tensor, add: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    size, dtype = rows.size, values.dtype
    latest, out = empty((2, size), dtype), empty((size, count), dtype)
    optional = dtype if add is None else add, dtype if start is None else start
    _powers(_parts(rows, 2), *rows[:2], values, *optional, latest, out, size, count, phases=count)
    return out


@Kernel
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


def normalised_maximum(
    rows: Compressed,
    forward: Tensor,
    counts: Tensor,
    backward: Tensor,
    counted_backward: bool,
    dtype: torch.dtype,
) -> Tensor:
    heads, scale = counts.size(1), empty(counts.shape, counts.dtype)
    out = empty((forward.numel(), heads), precision(dtype))
    _normalised_maximum(
        _parts(rows, 4), *rows[:2], forward, counts, backward, scale, out, rows.size, heads,
        int(counted_backward), entries_ahead(counts, scale.nbytes), tiling(1, heads, 8).lanes,
        phases=2,
    )  # fmt: skip
    return out.to(dtype)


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


def transitions(rows: Compressed, values: Tensor, logs: Tensor, dtype: torch.dtype) -> Tensor:
    heads = logs.size(1)
    out = empty((values.numel(), heads), precision(dtype))
    _shifted_terms(
        _parts(rows, 16), *rows[:2], values, logs, logs.dtype, logs.dtype, out, rows.size, heads,
        entries_ahead(logs), tiling(1, heads, 8).lanes,
    )  # fmt: skip
    return out.to(dtype)


def log_powers(
    rows: Compressed, values: Tensor, stay: Tensor | None, start: Tensor | None, count: int
) -> Tensor:
    out = empty((count, rows.size), values.dtype)
    out[0] = 0 if start is None else start
    if count > 1:
        _shifted_terms(
            _parts(rows, 8), *rows[:2], values, out, out.dtype if stay is None else stay, out[1:],
            out.dtype, rows.size, 1, entries_ahead(out[0]), tiling(1, 1, 8).lanes, phases=count - 1,
        )  # fmt: skip
    return out.t().contiguous()
