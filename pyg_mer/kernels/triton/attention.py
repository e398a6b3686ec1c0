"""Scores, softmax and sum in one kernel, which stores nothing for the entries.

The backward pass computes the attention again, once by rows and once by columns. An entry's score
is a sum over `K` channels, which a tile pads to `KS`: of `left[i] * right[j]` if `SLOPE` is None,
and otherwise of `weight * leaky_relu(left[i] + right[j] + edge[e])`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.kernels import Compressed, precision
from pyg_mer.kernels.attention import pair_gradients, pair_scores
from pyg_mer.kernels.product import entry_dots
from pyg_mer.kernels.triton.reductions import fold
from pyg_mer.kernels.triton.segments import (
    count_segments,
    hub_segments,
    hubs,
    launch,
    put,
    segments,
    take,
)

WIDEST_HEAD = 2048  # A tile must hold whole heads.


@triton.jit
def _score(
    left, right, edge, weight, i, i_live, j, j_live, entry, live,
    SLOPE: tl.constexpr, K: tl.constexpr, KS: tl.constexpr, H: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    """The scores, and their derivatives by `left`, `right` and `weight`."""
    by_right = take(left, i, i_live, H, K, HEADS, KS)
    by_left = take(right, j, j_live, H, K, HEADS, KS)
    if SLOPE is None:
        terms, by_weight = by_left * by_right, 0
    else:
        pair = by_left + by_right
        if edge is not None:
            pair += take(edge, entry, live, H, K, HEADS, KS)
        by_left = tl.where(pair > 0, 1, tl.full(pair.shape, SLOPE, pair.dtype))
        by_weight = by_left * pair
        if weight is not None:
            by_left *= take(
                weight, tl.zeros((1, 1), tl.int32), tl.full((1, 1), 1, tl.int1), H, K, HEADS, KS
            )
        by_right, terms = by_left, by_left * pair
    return tl.sum(terms, 3, keep_dims=True), by_left, by_right, by_weight


@triton.jit
def _merge(top, mass, total, new_top, new_mass, new_total, live):
    """Two sums of exponentials and of weighted messages, each shifted by its largest score."""
    new_top = tl.where(live[:, :, None, None], new_top, float("-inf"))
    higher = tl.maximum(top, new_top)
    old, new = tl.exp(top - higher), tl.exp(new_top - higher)
    return higher, mass * old + new_mass * new, total * old + new_total * new


@triton.jit
def _empty_sums(
    out, ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr
):
    mass = tl.zeros((ROWS, ENTRIES, HEADS, 1), out.dtype.element_ty)
    return mass - 3e38, mass, tl.zeros((ROWS, ENTRIES, HEADS, CHANNELS), out.dtype.element_ty)


@triton.jit
def _store_sums(
    out, tops, masses, slot, exists, top, mass, total,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    highest = tl.max(top, 1, keep_dims=True)
    factor = tl.exp(top - highest)
    mass = tl.sum(mass * factor, 1, keep_dims=True)
    mean = tl.sum(total * factor, 1, keep_dims=True) / tl.where(mass == 0, 1, mass)
    put(out, slot, exists, mean, H, C, HEADS, CHANNELS)
    put(tops, slot, exists, highest, H, 1, HEADS, 1)
    put(masses, slot, exists, mass, H, 1, HEADS, 1)


@triton.jit
def _forward_kernel(
    ptr, index, order, rows, left, right, edge, weight, sent, kept, out, tops, masses,
    SLOPE: tl.constexpr, K: tl.constexpr, KS: tl.constexpr,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Without `sent`, `out` gets only the scores."""
    slot, row, start, end, exists = segments(ptr, rows, SPAN, ROWS)
    top, mass, total = _empty_sums(out, ROWS, ENTRIES, HEADS, CHANNELS)
    entry, remaining = start + tl.arange(0, ENTRIES)[None, :], tl.max(end - start)
    while remaining > 0:
        live = entry < end
        col = tl.load(index + entry, mask=live, other=0)
        score = _score(
            left, right, edge, weight, row, exists, col, live, entry, live, SLOPE, K, KS, H, HEADS
        )[0]
        if sent is None:
            put(out, entry, live, score, H, 1, HEADS, 1)
        else:
            message = take(sent, col, live, H, C, HEADS, CHANNELS)
            if kept is not None:
                message *= take(kept, entry, live, H, 1, HEADS, 1)
            top, mass, total = _merge(top, mass, total, score, 1, message, live)
        entry, remaining = entry + ENTRIES, remaining - ENTRIES
    if sent is not None:
        _store_sums(out, tops, masses, slot, exists, top, mass, total, H, C, HEADS, CHANNELS)


@triton.jit
def _fold_kernel(
    ptr, index, order, rows, out, tops, masses,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    row, count = hubs(ptr, rows, SPAN)
    top, mass, total = _empty_sums(out, 1, ENTRIES, HEADS, CHANNELS)
    step, remaining = tl.arange(0, ENTRIES)[None, :], tl.max(count)
    while remaining > 0:
        slot, live = hub_segments(row, rows, step), step < count
        new_top, new_mass = (
            take(tops, slot, live, H, 1, HEADS, 1),
            take(masses, slot, live, H, 1, HEADS, 1),
        )
        new_total = new_mass * take(out, slot, live, H, C, HEADS, CHANNELS)
        top, mass, total = _merge(top, mass, total, new_top, new_mass, new_total, live)
        step, remaining = step + ENTRIES, remaining - ENTRIES
    tl.debug_barrier()  # Every warp must have read the row before any overwrites it.
    _store_sums(out, tops, masses, row, count > 0, top, mass, total, H, C, HEADS, CHANNELS)


@triton.jit
def _backward_kernel(
    ptr, index, order, rows, left, right, edge, weight, sent, kept, grad, means, tops, masses,
    to_own, to_edge, to_weight, to_sent,
    SLOPE: tl.constexpr, K: tl.constexpr, KS: tl.constexpr,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """It goes by columns if there is an `order`. Without `sent`, `grad` is that of the scores."""
    slot, own, start, end, exists = segments(ptr, rows, SPAN, ROWS)
    of_own = tl.zeros((ROWS, ENTRIES, HEADS, KS), to_own.dtype.element_ty)
    of_weight = tl.zeros_like(of_own)
    of_sent = tl.zeros((ROWS, ENTRIES, HEADS, CHANNELS), to_own.dtype.element_ty)
    position, remaining = start + tl.arange(0, ENTRIES)[None, :], tl.max(end - start)
    while remaining > 0:
        live = position < end
        other = tl.load(index + position, mask=live, other=0)
        if order is None:
            i, i_live, j, j_live, entry = own, exists, other, live, position
        else:
            i, i_live, j, j_live = other, live, own, exists
            entry = tl.load(order + position, mask=live, other=0)
        score, by_left, by_right, by_weight = _score(
            left, right, edge, weight, i, i_live, j, j_live, entry, live, SLOPE, K, KS, H, HEADS
        )
        if sent is None:
            inner = take(grad, entry, live, H, 1, HEADS, 1)
        else:
            mass = take(masses, i, i_live, H, 1, HEADS, 1)
            shifted = tl.exp(tl.minimum(score - take(tops, i, i_live, H, 1, HEADS, 1), 0))
            attention = tl.where(live[:, :, None, None], shifted / tl.maximum(mass, 1), 0)
            upstream = take(grad, i, i_live, H, C, HEADS, CHANNELS)
            if kept is not None:
                upstream *= take(kept, entry, live, H, 1, HEADS, 1)
            dot = tl.sum(upstream * take(sent, j, j_live, H, C, HEADS, CHANNELS), 3, keep_dims=True)
            inner = attention * (dot - take(means, i, i_live, H, 1, HEADS, 1))
            of_sent += attention * upstream
        of_own += inner * (by_left if order is None else by_right)
        of_weight += inner * by_weight
        if to_edge is not None:
            put(to_edge, entry, live, inner * by_left, H, K, HEADS, KS)
        position, remaining = position + ENTRIES, remaining - ENTRIES
    put(to_own, slot, exists, tl.sum(of_own, 1, keep_dims=True), H, K, HEADS, KS)
    if to_weight is not None:
        put(to_weight, slot, exists, tl.sum(of_weight, 1, keep_dims=True), H, K, HEADS, KS)
    if to_sent is not None:
        put(to_sent, slot, exists, tl.sum(of_sent, 1, keep_dims=True), H, C, HEADS, CHANNELS)


def _launch(
    kernel: Any, axis: Compressed, heads: int, slope: float | None, terms: Any, sent: Tensor | None,
    *tensors: Tensor | None,
) -> None:  # fmt: skip
    """`terms` holds `left`, `right`, `edge` and `weight`."""
    summed = terms[0].size(1) // heads
    channels, options = (
        summed if sent is None else sent.size(1) // heads,
        (slope, summed, triton.next_power_of_2(summed)),
    )
    launch(kernel, axis, heads, channels, *terms, sent, *tensors, *options, whole_heads=True)


def _results(axis: Compressed, like: Tensor, width: int | None = None) -> Tensor:
    return like.new_empty(count_segments(axis), width or like.size(1), dtype=precision(like.dtype))


def attend(
    rows: Compressed, heads: int, slope: float | None, terms: Any, sent: Tensor, kept: Tensor | None
) -> list[Tensor]:
    """The attention's sums of `sent`, and each row's largest score and sum of shifted exponentials.

    `kept` is the mask of dropout, as bytes. What it keeps is not scaled up.
    """
    results = [_results(rows, sent, width) for width in (None, heads, heads)]
    _launch(_forward_kernel, rows, heads, slope, terms, sent, kept, *results)
    launch(
        _fold_kernel, rows, heads, sent.size(1) // heads, *results, whole_heads=True, on_hubs=True
    )
    return [each[: rows.size].detach() for each in results]


def attend_gradients(
    rows: Compressed, cols: Compressed, heads: int, slope: float | None, terms: Any,
    sent: Tensor | None, kept: Tensor | None, grad: Tensor, results: Any,
) -> list[Any]:  # fmt: skip
    """Those of the four `terms` and of `sent`, from the `results` of `attend`."""
    (left, right, edge, weight), (out, *sums) = terms, results
    means = None if out is None else (out * grad).unflatten(1, (heads, -1)).sum(2)
    to_left, to_right = _results(rows, left), _results(cols, right)
    to_edge = None if edge is None else edge.new_empty(edge.shape)
    to_weight = None if weight is None else torch.zeros_like(to_left)
    to_sent = None if sent is None else _results(cols, sent)
    shared: Any = heads, slope, terms, sent, kept, grad.contiguous(), means, *sums
    _launch(_backward_kernel, rows._replace(order=None), *shared, to_left, to_edge, to_weight, None)
    _launch(_backward_kernel, cols, *shared, to_right, None, None, to_sent)
    return [
        fold(rows, to_left), fold(cols, to_right), to_edge,
        None if to_weight is None else to_weight.sum(0).view_as(weight),
        None if to_sent is None else fold(cols, to_sent),
    ]  # fmt: skip


def _scores(rows: Compressed, heads: int, slope: float | None, *terms: Any) -> Tensor:
    out = terms[0].new_empty(len(rows.other), heads, dtype=precision(terms[0].dtype))
    _launch(_forward_kernel, rows, heads, slope, terms, None, None, out, None, None)
    return out


@entry_dots.triton
def _entry_dots(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    if left.size(1) > heads * WIDEST_HEAD:
        return entry_dots.portable(rows, left, right, heads)
    return _scores(rows, heads, None, left, right, None, None)


@pair_scores.triton
def _pair_scores(
    rows: Compressed, left: Tensor, right: Tensor, edge: Tensor | None, weight: Tensor | None,
    heads: int, slope: float,
) -> Tensor:  # fmt: skip
    if left.size(1) > heads * WIDEST_HEAD:
        return pair_scores.portable(rows, left, right, edge, weight, heads, slope)
    return _scores(rows, heads, slope, left, right, edge, weight)


@pair_gradients.triton
def _pair_gradients(
    rows: Compressed, cols: Compressed, grad: Tensor, left: Tensor, right: Tensor,
    edge: Tensor | None, weight: Tensor | None, slope: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    heads, width, terms = grad.size(1), left.size(1), (left, right, edge, weight)
    if width > heads * WIDEST_HEAD:
        return pair_gradients.portable(rows, cols, grad, *terms, slope)
    to_left, to_right, to_edge, to_weight, _ = attend_gradients(
        rows, cols, heads, slope, terms, None, None, grad, [None] * 3
    )
    to_edge = left.new_empty(0, width) if edge is None else to_edge
    return to_left, to_right, to_edge, left.new_zeros(width) if weight is None else to_weight
