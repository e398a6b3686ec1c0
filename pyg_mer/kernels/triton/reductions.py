"""Sums and maxima over each row's entries. One kernel serves all, with a function for the terms.

Such a function takes up to four tensors, each entry's group, other end and place, and the sizes.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.kernels import Compressed, precision
from pyg_mer.kernels.attention import softmax_, softmax_gradient
from pyg_mer.kernels.extremes import extreme_gradients, extremes
from pyg_mer.kernels.product import product
from pyg_mer.kernels.rectified import rectified_gradients, rectified_sums
from pyg_mer.kernels.triton.segments import (
    count_segments,
    hub_segments,
    hubs,
    launch,
    put,
    segments,
    take,
)


@triton.jit
def _start(out, LARGEST: tl.constexpr, SHAPE: tl.constexpr):
    return tl.full(SHAPE, float("-inf") if LARGEST else 0.0, out.dtype.element_ty)


@triton.jit
def _combine(total, terms, live, LARGEST: tl.constexpr):
    if LARGEST:
        combined = tl.where((terms > total) | (terms != terms), terms, total)
    else:
        combined = total + terms
    return tl.where(live[:, :, None, None], combined, total)


@triton.jit
def _finish(total, LARGEST: tl.constexpr):
    if LARGEST:  # Triton's maximum would drop a NaN.
        nan = tl.sum(tl.where(total != total, total, 0), 1, keep_dims=True)
        result = tl.max(total, 1, keep_dims=True) + nan
    else:
        result = tl.sum(total, 1, keep_dims=True)
    return result


@triton.jit
def _reduce_kernel(
    ptr, index, order, rows, a, b, c, d, add, out,
    TERM: tl.constexpr, LARGEST: tl.constexpr, ADDS_ONE_ROW: tl.constexpr,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    slot, row, start, end, exists = segments(ptr, rows, SPAN, ROWS)
    total = _start(out, LARGEST, (ROWS, ENTRIES, HEADS, CHANNELS))
    entry, left = start + tl.arange(0, ENTRIES)[None, :], tl.max(end - start)
    while left > 0:
        live, place = entry < end, entry
        other = tl.load(index + entry, mask=live, other=0)
        if order is not None:
            place = tl.load(order + entry, mask=live, other=0).to(tl.int64)
        terms = TERM(a, b, c, d, row, other, place, live, H, C, HEADS, CHANNELS)
        total = _combine(total, terms.to(total.dtype), live, LARGEST)
        entry, left = entry + ENTRIES, left - ENTRIES
    result = _finish(total, LARGEST)
    if add is not None:
        result += take(add, slot * (not ADDS_ONE_ROW), slot < rows, H, C, HEADS, CHANNELS)
    put(out, slot, exists, result, H, C, HEADS, CHANNELS)


@triton.jit
def _fold_kernel(
    ptr, index, order, rows, out, LARGEST: tl.constexpr,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    row, count = hubs(ptr, rows, SPAN)
    total = _start(out, LARGEST, (1, ENTRIES, HEADS, CHANNELS))
    step, left = tl.arange(0, ENTRIES)[None, :], tl.max(count)
    while left > 0:
        part = take(out, hub_segments(row, rows, step), step < count, H, C, HEADS, CHANNELS)
        total = _combine(total, part, step < count, LARGEST)
        step, left = step + ENTRIES, left - ENTRIES
    tl.debug_barrier()  # Every warp must have read the row before any overwrites it.
    put(out, row, count > 0, _finish(total, LARGEST), H, C, HEADS, CHANNELS)


def fold(axis: Compressed, out: Tensor, largest: bool = False) -> Tensor:
    """From the results of all segments to those of the rows."""
    launch(_fold_kernel, axis, 1, out.size(1), out, largest, on_hubs=True)
    return out[: axis.size].detach()  # As a view, it could not be changed in place by the caller.


def _reduce(
    term: Any, axis: Compressed, like: Tensor, *tensors: Tensor, heads: int = 1,
    largest: bool = False, add: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`like` is the first of the term's tensors, and is as wide as the result."""
    width, given = like.size(1), [like, *tensors, None, None, None][:4]
    out = like.new_empty(count_segments(axis), width, dtype=precision(like.dtype))
    if width:
        options = term, largest, add is not None and add.dim() == 1
        launch(_reduce_kernel, axis, heads, width // heads, *given, add, out, *options)
    return fold(axis, out, largest) if width else out[: axis.size]


@triton.jit
def _weighted(
    dense, values, c, d, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    weights = take(values, place, live, H, 1, HEADS, 1)
    return weights * take(dense, other, live, H, C, HEADS, CHANNELS)


@product.triton
def _product(rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None) -> Tensor:
    return _reduce(_weighted, rows, dense, values, heads=values[0].numel(), add=add).to(dense.dtype)


@triton.jit
def _of_entries(
    values, b, c, d, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    return take(values, place, live, H, C, HEADS, CHANNELS)


def _over_own_row(rows: Compressed, row: Tensor, values: Tensor, largest: bool = False) -> Tensor:
    totals = _reduce(_of_entries, rows._replace(order=None), values, largest=largest)
    return totals.index_select(0, row)


@softmax_.triton
def _softmax(rows: Compressed, scores: Tensor) -> Tensor:
    row = rows.groups()
    terms = scores.sub_(_over_own_row(rows, row, scores, largest=True)).exp_()
    return terms.div_(_over_own_row(rows, row, terms))


@softmax_gradient.triton
def _softmax_gradient(rows: Compressed, attention: Tensor, grad: Tensor) -> Tensor:
    terms = attention * grad
    return terms.addcmul_(attention, _over_own_row(rows, rows.groups(), terms), value=-1)


def _largest(rows: Compressed, dense: Tensor, values: Tensor) -> Tensor:
    out = _reduce(_weighted, rows._replace(order=None), dense, values, largest=True)
    return out.masked_fill_(rows.ptr.diff()[:, None] == 0, 0)


@extremes.triton
def _extremes(rows: Compressed, dense: Tensor, values: Tensor, sign: float) -> Tensor:
    return _largest(rows, dense, values) if sign > 0 else _largest(rows, dense, -values).neg_()


@triton.jit
def _wins(
    dense, values, best, d, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    terms = _weighted(dense, values, best, d, own, other, place, live, H, C, HEADS, CHANNELS)
    return terms == take(best, own, own >= 0, H, C, HEADS, CHANNELS)


@triton.jit
def _winners_share(
    dense, values, best, share, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    weights = take(values, place, live, H, 1, HEADS, 1)
    terms = weights * take(dense, own, own >= 0, H, C, HEADS, CHANNELS)
    wins = terms == take(best, other, live, H, C, HEADS, CHANNELS)
    return tl.where(wins, weights * take(share, other, live, H, C, HEADS, CHANNELS), 0)


@extreme_gradients.triton
def _extreme_gradients(
    rows: Compressed, cols: Compressed, grad: Tensor, dense: Tensor, values: Tensor, sign: float,
    single: bool, of_values: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if single or of_values:  # Only a matrix as the graph or learned weights ask for these.
        return extreme_gradients.portable(rows, cols, grad, dense, values, sign, single, of_values)
    best = _extremes(rows, dense, values, sign)
    ties = _reduce(_wins, rows._replace(order=None), dense, values, best).add_(best == 0)
    return _reduce(_winners_share, cols, dense, values, best, grad / ties), values.new_empty(0)


@triton.jit
def _rectified(
    x, edge, c, d, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    pair = take(x, other, live, H, C, HEADS, CHANNELS) + take(
        edge, place, live, H, C, HEADS, CHANNELS
    )
    return tl.where(pair < 0, 0, pair)


@triton.jit
def _passed(
    x, edge, grad, to_edge, own, other, place, live,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    pair = take(x, own, own >= 0, H, C, HEADS, CHANNELS) + take(
        edge, place, live, H, C, HEADS, CHANNELS
    )
    inner = tl.where(pair > 0, take(grad, other, live, H, C, HEADS, CHANNELS), 0)
    put(to_edge, place, live, inner, H, C, HEADS, CHANNELS)
    return inner


@rectified_sums.triton
def _rectified_sums(rows: Compressed, x: Tensor, edge: Tensor) -> Tensor:
    return _reduce(_rectified, rows, x, edge)


@rectified_gradients.triton
def _rectified_gradients(
    cols: Compressed, grad: Tensor, x: Tensor, edge: Tensor
) -> tuple[Tensor, Tensor]:
    to_edge = edge.new_empty(edge.shape)
    return _reduce(_passed, cols, x, edge, grad, to_edge), to_edge
