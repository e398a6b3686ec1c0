"""GAT's scores of single nodes: each head's dot products with two learned vectors."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.compat import is_plain, is_watched
from pyg_mer.kernels import Job, Kernel, Pointer, Primitive, count_parts, empty, share, tiling
from pyg_mer.kernels.primitive import choice, use_kernel
from pyg_mer.kernels.vector import full, load, repeat, skip_lanes, store, sum_groups


def head_dots(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two `[nodes, heads]`, from rows of heads and two vectors `[1, heads, channels]`."""
    fits = not is_watched() and x.size(1) == first.numel() and first.shape == second.shape
    if fits and x.itemsize >= 4 and x.dtype == first.dtype == second.dtype and is_plain(x):
        return _HeadDots.apply(x, first, second)
    return _dots.portable(x, first, second)


class _HeadDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, first, second)
        ctx.kernel = choice.kernel
        return _dots(x, first, second)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        with use_kernel(ctx.kernel):
            run = _gradients if all(map(is_plain, grads)) else _gradients.portable
            return run(*ctx.saved_tensors, *grads)


@Primitive
def _dots(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    split = x.unflatten(1, first.shape[1:])
    return (split * first).sum(2), (split * second).sum(2)


@Primitive
def _gradients(
    x: Tensor, first: Tensor, second: Tensor, first_grad: Tensor, second_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    split, grads = x.unflatten(1, first.shape[1:]), (first_grad[..., None], second_grad[..., None])
    one, other = ((split * grad).sum(0, keepdim=True) for grad in grads)
    return (grads[0] * first + grads[1] * second).reshape(x.shape), one, other


@Kernel
def _head_dots(
    job: Job, x: Pointer, first: Pointer, second: Pointer, ones: Pointer, others: Pointer,
    rows: int, heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    start, stop = share(job, rows)
    tail, overlap = channels - tile_channels, -channels % tile_channels
    for row in range(start, stop):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            column, own = head * channels, row * heads * channels
            part = load(x, own + column + tail, lanes)
            one = skip_lanes(part * load(first, column + tail, lanes), overlap)
            other = skip_lanes(part * load(second, column + tail, lanes), overlap)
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


@_dots.numba
def _dots_compiled(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    rows, (_, heads, channels) = x.size(0), first.shape
    out = empty((rows, heads), x.dtype), empty((rows, heads), x.dtype)
    tiles = tiling(heads, channels, x.itemsize)
    _head_dots(count_parts(x.numel() // 4), x, first, second, *out, rows, *tiles)
    return out


@_gradients.numba
def _gradients_compiled(
    x: Tensor, first: Tensor, second: Tensor, first_grad: Tensor, second_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    parts, tiles = count_parts(x.numel() // 4), tiling(*first.shape[1:], x.itemsize)
    out, sums = empty(x.shape, x.dtype), empty((parts, 2, *first.shape), x.dtype)
    _head_dots_gradients(
        parts, x, first, second, first_grad, second_grad, out, sums, len(x), *tiles
    )
    to_first, to_second = sums.sum(0).unbind()
    return out, to_first, to_second
