"""Attention, with all heads in one vector and each row still in the cache for its later passes."""

import functools
import math

from numba import int64
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .launch import Job, Kernel, Pointer, count_parts, share_rows
from .memory import empty
from .tiles import entries_ahead, tiling
from .vector import exp, full, given, if_greater, load, maximum, prefetch, store


@Kernel
def _softmax(
    job: Job, ptr: Pointer, col: Pointer, target: Pointer, source: Pointer, edge: Pointer,
    out: Pointer, rows: int, heads: int, slope: float, ahead: int, lanes: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        start, stop = int64(ptr[row]), int64(ptr[row + 1])
        for next_head in range(0, heads, lanes):
            head = min(next_head, heads - lanes)
            own, shift = load(target, row * heads + head, lanes), full(out, -math.inf, lanes)
            for entry in range(start, stop):
                prefetch(source, col[min(entry + ahead, final)] * heads + head, lanes)
                score = load(source, col[entry] * heads + head, lanes) + own
                if given(edge):
                    score += load(edge, entry * heads + head, lanes)
                score = if_greater(score, 0.0, score, score * slope)
                store(out, entry * heads + head, score)
                shift = maximum(shift, score)
            total = full(out, 0.0, lanes)
            for entry in range(start, stop):
                term = exp(load(out, entry * heads + head, lanes) - shift)
                store(out, entry * heads + head, term)
                total += term
            scale = full(out, 1.0, lanes) / total
            for entry in range(start, stop):
                store(out, entry * heads + head, load(out, entry * heads + head, lanes) * scale)


@Kernel
def _softmax_gradient(
    job: Job, ptr: Pointer, col: Pointer, target: Pointer, source: Pointer, edge: Pointer,
    attention: Pointer, grad: Pointer, out: Pointer, rows: int, heads: int, slope: float,
    ahead: int, lanes: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        start, stop = int64(ptr[row]), int64(ptr[row + 1])
        for next_head in range(0, heads, lanes):
            head = min(next_head, heads - lanes)
            own, mean = load(target, row * heads + head, lanes), full(out, 0.0, lanes)
            for entry in range(start, stop):
                place = entry * heads + head
                mean += load(attention, place, lanes) * load(grad, place, lanes)
            for entry in range(start, stop):
                prefetch(source, col[min(entry + ahead, final)] * heads + head, lanes)
                place = entry * heads + head
                score = load(source, col[entry] * heads + head, lanes) + own
                if given(edge):
                    score += load(edge, place, lanes)
                inner = load(attention, place, lanes) * (load(grad, place, lanes) - mean)
                store(out, place, if_greater(score, 0.0, inner, inner * slope))


def _over_rows(
    kernel: Kernel, rows: Compressed, target: Tensor, source: Tensor, edge: Tensor | None,
    slope: float, *more: Tensor,
) -> Tensor:  # fmt: skip
    entries, heads = rows.other.numel(), source.size(1)
    out = empty((entries, heads), source.dtype)
    kernel(
        count_parts(8 * (entries + 4 * rows.size)), rows.ptr, rows.other, target, source,
        source.dtype if edge is None else edge, *more, out, rows.size, heads, float(slope),
        entries_ahead(source), tiling(1, heads, source.itemsize).lanes,
    )  # fmt: skip
    return out


softmax = functools.partial(_over_rows, _softmax)
softmax_gradient = functools.partial(_over_rows, _softmax_gradient)
