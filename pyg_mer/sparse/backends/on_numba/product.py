"""Products of a sparse matrix with dense rows."""

import torch
from numba import int64
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.tensors import precision

from .launch import Job, Kernel, Pointer, count_parts, share_rows
from .memory import empty
from .tiles import entries_ahead, tiling
from .vector import full, given, load, prefetch, repeat, skip_lanes, store, sum_groups


def _parts(rows: Compressed, width: int) -> int:
    return count_parts((rows.other.numel() + 4 * rows.size) * (2 + width // 16))


@Kernel
def _product(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, values: Pointer, dense: Pointer,
    add: Pointer, out: Pointer, rows: int, add_stride: int, ahead: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    width = heads * channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        start, stop = int64(ptr[row]), int64(ptr[row + 1])
        next_head = channel = 0
        while next_head < heads:
            head = min(next_head, heads - tile_heads)
            column = head * channels + min(channel, channels - tile_channels)
            total = full(values, 0.0, lanes)
            if ahead or given(order):
                for entry in range(start, stop):
                    later = min(entry + ahead, final)
                    prefetch(dense, column + index[later] * width, lanes)
                    place = entry
                    if given(order):
                        prefetch(values, order[later] * heads + head, tile_heads)
                        place = order[entry]
                    weights = repeat(load(values, place * heads + head, tile_heads), tile_channels)
                    total += weights * load(dense, column + index[entry] * width, lanes)
            else:  # On narrow rows in the cache, those few instructions would double the time.
                for entry in range(start, stop):
                    weights = repeat(load(values, entry * heads + head, tile_heads), tile_channels)
                    total += weights * load(dense, column + index[entry] * width, lanes)
            if given(add):
                total += load(add, row * add_stride + column, lanes)
            store(out, column + row * width, total)
            channel += tile_channels
            if channel >= channels:
                next_head, channel = next_head + tile_heads, 0


def product(rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None) -> Tensor:
    if dense.dtype == torch.float16:  # Not every processor can convert it.
        return product(rows, values, dense.float(), None if add is None else add.float()).half()
    (ptr, index, order), size, width = rows, rows.size, dense.size(1)
    out, heads = empty((size, width), dense.dtype), values.numel() // index.numel()
    _product(
        _parts(rows, width), ptr, index, torch.int32 if order is None else order, values, dense,
        dense.dtype if add is None else add, out, size,
        0 if add is None or add.dim() == 1 else width,
        entries_ahead(dense, 0 if order is None else values.nbytes),
        *tiling(heads, width // heads, values.itemsize),
    )  # fmt: skip
    return out


@Kernel
def _sums(
    job: Job, ptr: Pointer, order: Pointer, values: Pointer, out: Pointer, rows: int, ahead: int,
    heads: int, lanes: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for next_head in range(0, heads, lanes):
            head, total = min(next_head, heads - lanes), full(values, 0.0, lanes)
            for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                if given(order):
                    prefetch(values, order[min(entry + ahead, ptr[last] - 1)] * heads + head, lanes)
                    entry = order[entry]
                total += load(values, entry * heads + head, lanes)
            store(out, row * heads + head, total)


def _group_sums(axis: Compressed, order: Tensor | None, values: Tensor) -> Tensor:
    wide = values.to(precision(values.dtype))
    out, heads = empty((axis.size, *values.shape[1:]), wide.dtype), values.shape[1:].numel()
    _sums(
        _parts(axis, heads), axis.ptr, torch.int32 if order is None else order, wide, out,
        axis.size, entries_ahead(wide), heads, tiling(1, heads, wide.itemsize).lanes,
    )  # fmt: skip
    return out.to(values.dtype)


def row_sums(rows: Compressed, values: Tensor) -> Tensor:
    return _group_sums(rows, None, values)


def col_sums(rows: Compressed, cols: Compressed, values: Tensor) -> Tensor:
    return _group_sums(cols, cols.order, values)


@Kernel
def _entry_dots(
    job: Job, ptr: Pointer, index: Pointer, left: Pointer, right: Pointer, out: Pointer, rows: int,
    ahead: int, heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    width, tail = heads * channels, channels - tile_channels
    overlap = -channels % tile_channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            ours = row * width + head * channels
            ending = load(left, ours + tail, lanes)
            for entry in range(ptr[row], ptr[row + 1]):
                if ahead:
                    later = index[min(entry + ahead, final)] * width + head * channels
                    for channel in range(0, channels, tile_channels):
                        prefetch(right, later + channel, lanes)
                theirs = index[entry] * width + head * channels
                total = ending * load(right, theirs + tail, lanes)
                if tail:
                    total = skip_lanes(total, overlap)
                    for channel in range(0, tail, tile_channels):
                        total += load(left, ours + channel, lanes) * load(
                            right, theirs + channel, lanes
                        )
                store(out, entry * heads + head, sum_groups(total, tile_channels))


def entry_dots(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    if left.dtype == torch.float16:
        left, right = left.float(), right.float()
    out = empty((rows.other.numel(), heads), precision(left.dtype))
    channels = left.size(1) // heads
    _entry_dots(
        _parts(rows, left.size(1)), rows.ptr, rows.other, left, right, out, rows.size,
        entries_ahead(right), *tiling(heads, channels, out.itemsize),
    )  # fmt: skip
    return out
