"""How programs share the rows of a matrix, so that no hub holds one up.

The work is a list of segments with at most `SPAN` entries. Segment `i` is the start of row `i`.
After those, the entry list is cut into spans: what overflows within a span belongs to the row that
holds the span's first entry. Each segment has a row of results, and a second launch folds those
of the spans into their rows. This needs no plan, no atomics and no host reads.

A program's tile has the axes `[ROWS, ENTRIES, HEADS, CHANNELS]`. The numbers of heads and channels,
`H` and `C`, are constants too, which lets the compiler load 16 bytes at once.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.kernels.structure import Compressed

SPAN = 256
_TILE, _WIDEST = 2048, 256  # elements


@triton.jit
def _row_at(ptr, entry, low, high):
    """The row in `[low, high)` that holds each entry."""
    while tl.max(high - low) > 1:
        middle = (low + high) // 2
        below = tl.load(ptr + middle) <= entry
        low, high = tl.where(below, middle, low), tl.where(below, high, middle)
    return low


@triton.jit
def segments(ptr, rows, SPAN: tl.constexpr, ROWS: tl.constexpr):
    """This program's segments `[ROWS, 1]`: their numbers, rows and entries, and which exist."""
    slot = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    first, is_row = (slot - rows) * SPAN, slot < rows
    row = _row_at(ptr, first, tl.where(is_row, slot, 0), tl.minimum(slot + 1, rows))
    begin = tl.load(ptr + row).to(tl.int64)
    start = tl.where(is_row, begin, tl.maximum(begin + SPAN, first))
    end = tl.minimum(tl.load(ptr + row + 1), tl.where(is_row, begin, first) + SPAN)
    return slot, row, start, end, is_row | (start < end)


@triton.jit
def hubs(ptr, rows, SPAN: tl.constexpr):
    """The row `[1, 1]` that first overflows in this program's span, and its number of segments."""
    span = tl.program_id(0).to(tl.int64) + tl.zeros((1, 1), tl.int64)
    row = _row_at(ptr, span * SPAN, span * 0, span * 0 + rows)
    cut, end = tl.load(ptr + row).to(tl.int64) + SPAN, tl.load(ptr + row + 1)
    return row, tl.where((cut < end) & (cut // SPAN == span), (end - 1) // SPAN + 2 - span, 0)


@triton.jit
def hub_segments(row, rows, step):
    return tl.where(step == 0, row, rows + tl.program_id(0) + step - 1)


@triton.jit
def places(
    ids, live, H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr
):
    """Where this program's columns of these rows of a tensor `[..., H, C]` lie, and which exist."""
    head = (tl.program_id(1) * HEADS + tl.arange(0, HEADS))[None, None, :, None]
    channel = tl.arange(0, CHANNELS)[None, None, None, :]
    if CHANNELS < C:
        channel += tl.program_id(2) * CHANNELS
    place = ids.to(tl.int64)[:, :, None, None] * (H * C) + head * C + channel
    return place, live[:, :, None, None] & (head < H) & (channel < C)


@triton.jit
def take(
    tensor, ids, live, H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr
):
    """Rows of a tensor, with 0 where none exists. Half precision becomes float32."""
    place, mask = places(ids, live, H, C, HEADS, CHANNELS)
    found = tl.load(tensor + place, mask=mask, other=0)
    if tensor.dtype.element_ty != tl.float64:
        found = found.to(tl.float32)
    return found


@triton.jit
def put(
    tensor, ids, live, values,
    H: tl.constexpr, C: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    place, mask = places(ids, live, H, C, HEADS, CHANNELS)
    tl.store(tensor + place, values.to(tensor.dtype.element_ty), mask=mask)


def count_segments(axis: Compressed) -> int:
    return axis.size + triton.cdiv(len(axis.other), SPAN)


def launch(
    kernel: Any, axis: Compressed, heads: int, channels: int, *arguments: Any,
    whole_heads: bool = False, on_hubs: bool = False,
) -> None:  # fmt: skip
    """Runs `kernel(ptr, index, order, rows, *arguments, SPAN, ROWS, ENTRIES, H, C, ...)`."""
    (ptr, index, order), entries = axis, len(axis.other)
    if axis.size == 0 or (on_hubs and entries <= SPAN):
        return
    tile_channels = triton.next_power_of_2(channels if whole_heads else min(channels, _WIDEST))
    tile_heads = min(triton.next_power_of_2(heads), max(_WIDEST // tile_channels, 1))
    at_once = min(max(_TILE // (tile_heads * tile_channels), 1), 256)
    # A typical row should fill its share of the tile.
    in_a_row = min(at_once, triton.next_power_of_2(entries // axis.size // 2 + 1))
    tile = (1, at_once) if on_hubs else (at_once // in_a_row, in_a_row)
    grid = (
        triton.cdiv(count_segments(axis) - axis.size * on_hubs, tile[0]),
        triton.cdiv(heads, tile_heads),
        triton.cdiv(channels, tile_channels),
    )
    given = (each.contiguous() if isinstance(each, Tensor) else each for each in arguments)
    with torch.cuda.device_of(ptr):
        kernel[grid](
            ptr, index, order, axis.size, *given, SPAN, *tile, heads, channels, tile_heads,
            tile_channels,
        )  # fmt: skip
