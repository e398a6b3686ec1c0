"""The two steps of attention: a score for each entry, and a softmax over each row.

Both have one column a head, and all heads share a vector.
"""

import math

import torch
from numba import int64
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_mer.kernels.launch import (
    Job,
    Kernel,
    Pointer,
    empty,
    entries_ahead,
    row_parts,
    share_rows,
)
from pyg_mer.kernels.primitive import Primitive
from pyg_mer.kernels.product import entry_blocks, sum_by
from pyg_mer.kernels.structure import Compressed
from pyg_mer.kernels.tiles import tiling
from pyg_mer.kernels.vector import (
    exp,
    full,
    given,
    if_greater,
    load,
    maximum,
    prefetch,
    repeat,
    skip_lanes,
    store,
    sum_groups,
)

BLOCK_ROWS, EXP_LANES = 32, 16


@Primitive
def softmax_(rows: Compressed, scores: Tensor) -> Tensor:
    """A version may overwrite `scores`, which must be contiguous, and return them."""
    row = rows.groups().long()
    shift = scores.new_full((rows.size, scores.size(1)), -torch.inf)
    shift.scatter_reduce_(0, row[:, None].expand_as(scores), scores.detach(), "amax")
    terms = (scores - shift.index_select(0, row)).exp()
    return terms / sum_by(row, terms, rows.size).index_select(0, row)


@Primitive
def softmax_gradient(rows: Compressed, attention: Tensor, grad: Tensor) -> Tensor:
    """The gradient of the scores, from that of their softmax `attention`."""
    row = rows.groups()
    return attention * (grad - sum_by(row, attention * grad, rows.size).index_select(0, row))


@Kernel
def _softmax(job: Job, ptr: Pointer, scores: Pointer, rows: int, heads: int, lanes: int) -> None:
    """The exponentials of a block of rows are taken in long vectors, however few the heads."""
    first, last = share_rows(job, ptr, rows)
    for block in range(first, last, BLOCK_ROWS):
        end = min(block + BLOCK_ROWS, last)
        for row in range(block, end):
            for next_head in range(0, heads, lanes):
                head, shift = min(next_head, heads - lanes), full(scores, -math.inf, lanes)
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    shift = maximum(shift, load(scores, entry * heads + head, lanes))
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    at = entry * heads + head
                    store(scores, at, load(scores, at, lanes) - shift)
        place, stop = ptr[block] * heads, ptr[end] * heads
        while place + EXP_LANES <= stop:
            store(scores, place, exp(load(scores, place, EXP_LANES)))
            place += EXP_LANES
        for at in range(place, stop):
            store(scores, at, exp(load(scores, at, 1)))
        for row in range(block, end):
            for next_head in range(0, heads, lanes):
                head, total = min(next_head, heads - lanes), full(scores, 0.0, lanes)
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    total += load(scores, entry * heads + head, lanes)
                scale = full(scores, 1.0, lanes) / total
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    at = entry * heads + head
                    store(scores, at, load(scores, at, lanes) * scale)


@Kernel
def _softmax_gradient(
    job: Job, ptr: Pointer, attention: Pointer, grad: Pointer, out: Pointer, rows: int, heads: int,
    lanes: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for next_head in range(0, heads, lanes):
            head, mean = min(next_head, heads - lanes), full(out, 0.0, lanes)
            for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                at = entry * heads + head
                mean += load(attention, at, lanes) * load(grad, at, lanes)
            for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                at = entry * heads + head
                store(out, at, load(attention, at, lanes) * (load(grad, at, lanes) - mean))


@softmax_.numba
def _softmax_compiled(rows: Compressed, scores: Tensor) -> Tensor:
    size, heads = rows.ptr.numel() - 1, scores.size(1)
    _softmax(
        row_parts(rows, 6), rows.ptr, scores, size, heads, tiling(1, heads, scores.itemsize).lanes
    )
    return scores


@softmax_gradient.numba
def _softmax_gradient_compiled(rows: Compressed, attention: Tensor, grad: Tensor) -> Tensor:
    out, size, heads = empty(grad.shape, grad.dtype), rows.ptr.numel() - 1, grad.size(1)
    lanes = tiling(1, heads, out.itemsize).lanes
    _softmax_gradient(row_parts(rows, 4), rows.ptr, attention, grad, out, size, heads, lanes)
    return out


@Primitive
def pair_scores(
    rows: Compressed, left: Tensor, right: Tensor, edge: Tensor | None, weight: Tensor | None,
    heads: int, slope: float,
) -> Tensor:  # fmt: skip
    """For each head, its channels' sum of `weight * leaky_relu(left[i] + right[j] + edge[e])`."""
    scores = []
    for block, row, col in entry_blocks(rows, left.size(1)):
        pairs = left.index_select(0, row) + right.index_select(0, col)
        terms = leaky_relu(pairs if edge is None else pairs + edge[block], slope)
        terms = terms if weight is None else terms * weight
        scores.append(terms.unflatten(1, (heads, -1)).sum(2))
    return torch.cat(scores)


@Kernel
def _pair_scores(
    job: Job, ptr: Pointer, col: Pointer, left: Pointer, right: Pointer, edge: Pointer,
    weight: Pointer, out: Pointer, rows: int, slope: float, ahead: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    width = heads * channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            for next_channel in range(0, channels, tile_channels):
                channel = min(next_channel, channels - tile_channels)
                column = head * channels + channel
                own = load(left, row * width + column, lanes)
                factor = load(weight, column, lanes) if given(weight) else full(out, 1.0, lanes)
                factor = skip_lanes(factor, next_channel - channel)
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    if ahead:
                        prefetch(right, col[min(entry + ahead, final)] * width + column, lanes)
                    pair = own + load(right, col[entry] * width + column, lanes)
                    if given(edge):
                        pair += load(edge, entry * width + column, lanes)
                    terms = if_greater(pair, 0.0, pair, pair * slope) * factor
                    score = sum_groups(terms, tile_channels)
                    if next_channel:
                        score += load(out, entry * heads + head, tile_heads)
                    store(out, entry * heads + head, score)


@pair_scores.numba
def _pair_scores_compiled(
    rows: Compressed, left: Tensor, right: Tensor, edge: Tensor | None, weight: Tensor | None,
    heads: int, slope: float,
) -> Tensor:  # fmt: skip
    (size, width), dtype = left.shape, left.dtype
    out = empty((rows.other.numel(), heads), dtype)
    _pair_scores(
        row_parts(rows, 2 + width // 8), rows.ptr, rows.other, left, right,
        dtype if edge is None else edge, dtype if weight is None else weight, out, size, slope,
        entries_ahead(right), *tiling(heads, width // heads, left.itemsize),
    )  # fmt: skip
    return out


@Primitive
def pair_gradients(
    rows: Compressed, cols: Compressed, grad: Tensor, left: Tensor, right: Tensor,
    edge: Tensor | None, weight: Tensor | None, slope: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of the four tensors of `pair_scores`. That of an absent `edge` is empty."""
    to_left, to_right = torch.zeros_like(left), torch.zeros_like(right)
    to_edge, to_weight = [left[:0]], left.new_zeros(left.size(1))
    for block, row, col in entry_blocks(rows, left.size(1)):
        pairs = left.index_select(0, row) + right.index_select(0, col)
        pairs = pairs if edge is None else pairs + edge[block]
        inner = grad[block].repeat_interleave(left.size(1) // grad.size(1), dim=1)
        inner = inner.where(pairs > 0, slope * inner)
        if weight is not None:
            to_weight, inner = to_weight + (inner * pairs).sum(0), inner * weight
        to_left, to_right = to_left.index_add(0, row, inner), to_right.index_add(0, col, inner)
        to_edge += [] if edge is None else [inner]
    return to_left, to_right, torch.cat(to_edge), to_weight


@Kernel
def _pair_gradients(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, grad: Pointer, ours: Pointer,
    theirs: Pointer, edge: Pointer, weight: Pointer, to_ours: Pointer, to_edge: Pointer,
    to_weight: Pointer, rows: int, slope: float, ahead: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    """One side of the pairs. As `leaky_relu(z) = z * its slope`, each side adds to `to_weight`."""
    width = heads * channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for next_head in range(0, heads, tile_heads):
        head = min(next_head, heads - tile_heads)
        for channel in range(0, channels, tile_channels):
            column = head * channels + min(channel, channels - tile_channels)
            factor = load(weight, column, lanes) if given(weight) else full(grad, 1.0, lanes)
            weight_total = full(grad, 0.0, lanes)
            for row in range(first, last):
                own, total = load(ours, row * width + column, lanes), full(grad, 0.0, lanes)
                for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                    place = int64(order[entry]) if given(order) else entry
                    if ahead:
                        later = min(entry + ahead, final)
                        prefetch(theirs, index[later] * width + column, lanes)
                        if given(order):
                            prefetch(grad, order[later] * heads + head, tile_heads)
                    pair = own + load(theirs, index[entry] * width + column, lanes)
                    if given(edge):
                        pair += load(edge, place * width + column, lanes)
                    inner = repeat(load(grad, place * heads + head, tile_heads), tile_channels)
                    inner = if_greater(pair, 0.0, inner, inner * slope)
                    total += inner
                    if given(to_edge):
                        store(to_edge, place * width + column, inner * factor)
                        weight_total += inner * load(edge, place * width + column, lanes)
                store(to_ours, row * width + column, total * factor)
                weight_total += total * own
            store(to_weight, job.part * width + column, weight_total)


@pair_gradients.numba
def _pair_gradients_compiled(
    rows: Compressed, cols: Compressed, grad: Tensor, left: Tensor, right: Tensor,
    edge: Tensor | None, weight: Tensor | None, slope: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    width, heads, dtype = left.size(1), grad.size(1), left.dtype
    parts, tiles = row_parts(rows, 2 + width // 8), tiling(heads, width // heads, left.itemsize)
    to_left, to_right = empty(left.shape, dtype), empty(right.shape, dtype)
    to_edge = empty((0 if edge is None else edge.size(0), width), dtype)
    shares = empty((2 * parts, width), dtype)
    optional = dtype if edge is None else edge, dtype if weight is None else weight
    _pair_gradients(
        parts, rows.ptr, rows.other, torch.int32, grad, left, right, *optional, to_left, to_edge,
        shares, left.size(0), slope, entries_ahead(right), *tiles,
    )  # fmt: skip
    _pair_gradients(
        parts, *cols, grad, right, left, *optional, to_right, dtype, shares[parts:], right.size(0),
        slope, entries_ahead(left, grad.nbytes), *tiles,
    )  # fmt: skip
    return to_left, to_right, to_edge, shares.sum(0)
