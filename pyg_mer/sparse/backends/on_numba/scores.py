"""What attention scores are made from."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.backends import on_torch
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.on_torch.scores import head_dots_gradients
from pyg_mer.sparse.backends.tensors import is_batched

from .launch import Job, Kernel, Pointer, count_parts, share, share_rows
from .memory import empty
from .tiles import tiling
from .vector import full, given, load, repeat, skip_lanes, store, sum_groups


@Kernel
def _head_dots(
    job: Job, x: Pointer, first: Pointer, second: Pointer, ones: Pointer, others: Pointer,
    rows: int, heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    start, stop = share(job, rows)
    tail = channels - tile_channels
    for row in range(start, stop):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            column, own = head * channels, row * heads * channels
            part = load(x, own + column + tail, lanes)
            one, other = (
                part * load(first, column + tail, lanes),
                part * load(second, column + tail, lanes),
            )
            overlap = -channels % tile_channels
            one, other = skip_lanes(one, overlap), skip_lanes(other, overlap)
            for place in range(column, column + tail, tile_channels):
                part = load(x, own + place, lanes)
                one += part * load(first, place, lanes)
                other += part * load(second, place, lanes)
            store(ones, row * heads + head, sum_groups(one, tile_channels))
            store(others, row * heads + head, sum_groups(other, tile_channels))


@Kernel
def _head_dots_gradients(
    job: Job, x: Pointer, first: Pointer, second: Pointer, ones: Pointer, others: Pointer,
    out: Pointer, sums: Pointer, rows: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    """`sums` gets each part's share of the gradients of the two vectors."""
    start, stop = share(job, rows)
    width = heads * channels
    for next_head in range(0, heads, tile_heads):
        head = min(next_head, heads - tile_heads)
        for channel in range(0, channels, tile_channels):
            column = head * channels + min(channel, channels - tile_channels)
            first_sum = second_sum = full(x, 0.0, lanes)
            for row in range(start, stop):
                one = repeat(load(ones, row * heads + head, tile_heads), tile_channels)
                other = repeat(load(others, row * heads + head, tile_heads), tile_channels)
                part = load(x, row * width + column, lanes)
                first_sum += one * part
                second_sum += other * part
                total = one * load(first, column, lanes) + other * load(second, column, lanes)
                store(out, row * width + column, total)
            store(sums, 2 * job.part * width + column, first_sum)
            store(sums, (2 * job.part + 1) * width + column, second_sum)


class _HeadDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, first, second)
        rows, (_, heads, channels) = x.size(0), first.shape
        out = empty((rows, heads), x.dtype), empty((rows, heads), x.dtype)
        tiles = tiling(heads, channels, x.itemsize)
        _head_dots(count_parts(x.numel() // 4), x, first, second, *out, rows, *tiles)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        x, first, second = ctx.saved_tensors
        if torch.is_grad_enabled() or any(map(is_batched, grads)):  # torch must see the formula.
            return head_dots_gradients(x, first, second, *grads)
        parts, tiles = count_parts(x.numel() // 4), tiling(*first.shape[1:], x.itemsize)
        out, sums = empty(x.shape, x.dtype), empty((parts, 2, *first.shape), x.dtype)
        _head_dots_gradients(parts, x, first, second, *grads, out, sums, x.size(0), *tiles)
        return out, *sums.sum(0).unbind()


def head_dots(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    fits = x.size(1) == first.numel() and first.shape == second.shape
    if x.itemsize < 4 or not (fits and x.dtype == first.dtype == second.dtype):
        return on_torch.head_dots(x, first, second)
    return _HeadDots.apply(x, first, second)


@Kernel
def _with_means(
    job: Job, ptr: Pointer, order: Pointer, features: Pointer, out: Pointer, rows: int, edges: int,
    width: int,
) -> None:  # fmt: skip
    """Entries from beyond the `edges` are loops, and get the mean of the rest of their row."""
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for column in range(width):
            total, loop = 0.0, -1
            for entry in range(ptr[row], ptr[row + 1]):
                edge = order[entry] if given(order) else entry
                if edge < edges:
                    out[entry * width + column] = value = features[edge * width + column]
                    total += value
                else:
                    loop = entry
            if loop >= 0:
                out[loop * width + column] = total / max(ptr[row + 1] - ptr[row] - 1, 1)


def with_loop_features(
    rows: Compressed,
    edge_index: Tensor,
    features: Tensor,
    loops: int,
    fill_value: float | Tensor | str,
) -> Tensor:
    (edges, width), entries = features.shape, rows.other.numel()
    usual = isinstance(fill_value, str) and fill_value == "mean" and entries == edges + loops
    if not usual or features.dtype not in (torch.float32, torch.float64):
        return on_torch.with_loop_features(rows, edge_index, features, loops, fill_value)
    out, order = empty((entries, width), features.dtype), rows.order
    _with_means(
        count_parts(out.numel()), rows.ptr, torch.int32 if order is None else order, features, out,
        rows.size, edges, width,
    )  # fmt: skip
    return out
