"""Products of a sparse matrix with dense rows.

A program takes several rows, so that short ones fill its tile. A hub must not hold it up, so it
reads only the first `SPAN` entries of each. For the rest, the entry list is cut into spans: what
overflows within a span belongs to the row that holds the span's first entry. One pass sums those
parts, and the row's program adds them up. This needs no plan, no atomics and no host reads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.kernels import Compressed, precision
from pyg_mer.kernels.product import entry_dots, product
from pyg_mer.kernels.triton.tiles import split_rows, tiling

SPAN = 256


@triton.jit
def _columns(heads, channels, HEADS: tl.constexpr, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's heads, its columns `[HEADS, CHANNELS]`, and which of those exist."""
    blocks = (channels + CHANNELS - 1) // CHANNELS
    head = (tl.program_id(1) // blocks) * HEADS + tl.arange(0, HEADS)
    channel = (tl.program_id(1) % blocks) * CHANNELS + tl.arange(0, CHANNELS)
    inside = (head < heads)[:, None] & (channel < channels)[None, :]
    return head, head[:, None] * channels + channel[None, :], inside


@triton.jit
def _sum_entries(  # type: ignore[no-untyped-def]
    index, order, values, dense, start, end, heads, channels,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    head, column, inside = _columns(heads, channels, HEADS, CHANNELS)
    total = tl.zeros((ROWS, ENTRIES, HEADS, CHANNELS), dtype=values.dtype.element_ty)
    longest = tl.max(end - start, axis=0)
    done = longest * 0
    while done < longest:
        entry = (start + done)[:, None] + tl.arange(0, ENTRIES)[None, :]
        live = entry < end[:, None]
        source = tl.load(index + entry, mask=live, other=0).to(tl.int64)
        if order is not None:
            entry = tl.load(order + entry, mask=live, other=0).to(tl.int64)
        weight = tl.load(
            values + entry[:, :, None] * heads + head[None, None, :],
            mask=live[:, :, None] & (head < heads)[None, None, :],
            other=0.0,
        )
        feature = tl.load(
            dense + source[:, :, None, None] * (heads * channels) + column[None, None, :, :],
            mask=live[:, :, None, None] & inside[None, None, :, :],
            other=0.0,
        )
        total += weight[:, :, :, None] * feature.to(total.dtype)
        done += ENTRIES
    return tl.sum(total, axis=1)


@triton.jit
def _overflow_kernel(  # type: ignore[no-untyped-def]
    ptr, index, order, values, dense, span_ends, parts, heads, channels,
    SPAN: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    span = tl.program_id(0).to(tl.int64) + tl.arange(0, 1)
    after = tl.load(span_ends + span)
    start = tl.maximum(tl.load(ptr + after - 1).to(tl.int64) + SPAN, span * SPAN)
    end = tl.minimum(tl.load(ptr + after).to(tl.int64), (span + 1) * SPAN)
    total = _sum_entries(
        index, order, values, dense, start, end, heads, channels, 1, ENTRIES, HEADS, CHANNELS
    )
    _, column, inside = _columns(heads, channels, HEADS, CHANNELS)
    place = span[:, None, None] * (heads * channels) + column[None, :, :]
    tl.store(parts + place, total, mask=(start < end)[:, None, None] & inside[None, :, :])


@triton.jit
def _row_kernel(  # type: ignore[no-untyped-def]
    ptr, index, order, values, dense, parts, add, out, rows, heads, channels, add_stride,
    SPAN: tl.constexpr, ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    start = tl.load(ptr + row, mask=row < rows, other=0).to(tl.int64)
    end = tl.load(ptr + row + 1, mask=row < rows, other=0).to(tl.int64)
    cut = tl.minimum(end, start + SPAN)
    total = _sum_entries(
        index, order, values, dense, start, cut, heads, channels, ROWS, ENTRIES, HEADS, CHANNELS
    )
    _, column, inside = _columns(heads, channels, HEADS, CHANNELS)
    width, first = heads * channels, cut // SPAN
    count = tl.where(cut < end, (end - 1) // SPAN + 1 - first, 0)
    most = tl.max(count, axis=0)
    done = most * 0
    while done < most:
        step = done + tl.arange(0, ENTRIES)[None, :]
        part = tl.load(
            parts + (first[:, None] + step)[:, :, None, None] * width + column[None, None, :, :],
            mask=(step < count[:, None])[:, :, None, None] & inside[None, None, :, :],
            other=0.0,
        )
        total += tl.sum(part, axis=1)
        done += ENTRIES
    mask = (row < rows)[:, None, None] & inside[None, :, :]
    if add is not None:
        place = row[:, None, None] * add_stride + column[None, :, :]
        total += tl.load(add + place, mask=mask, other=0.0).to(total.dtype)
    place = row[:, None, None] * width + column[None, :, :]
    tl.store(out + place, total.to(out.dtype.element_ty), mask=mask)


@triton.jit
def _dots_kernel(  # type: ignore[no-untyped-def]
    rows, index, left, right, out, entries, heads,
    WIDTH: tl.constexpr, ENTRIES: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    # A lane is one head of one entry, so that neighbouring lanes read neighbouring memory.
    lane = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    entry, head = lane // heads, lane % heads
    inside = entry < entries
    ours = (tl.load(rows + entry, mask=inside, other=0).to(tl.int64) * heads + head) * WIDTH
    theirs = (tl.load(index + entry, mask=inside, other=0).to(tl.int64) * heads + head) * WIDTH
    total = tl.zeros((ENTRIES, CHANNELS), dtype=out.dtype.element_ty)
    for first in range(0, WIDTH, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        mask = inside[:, None] & (channel < WIDTH)
        one = tl.load(left + ours[:, None] + channel, mask=mask, other=0.0)
        other = tl.load(right + theirs[:, None] + channel, mask=mask, other=0.0)
        total += one.to(total.dtype) * other.to(total.dtype)
    tl.store(out + lane, tl.sum(total, axis=1), mask=inside)


@product.triton
def _product(rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None) -> Tensor:
    ptr, entries, width, heads = rows.ptr, len(values), dense.size(1), values[0].numel()
    span_starts = torch.arange(0, entries, SPAN, dtype=ptr.dtype, device=ptr.device)
    span_ends = torch.searchsorted(ptr, span_starts, right=True)
    parts, out = values.new_empty(len(span_ends), width), dense.new_empty(rows.size, width)

    inputs, sizes = (*rows, values.contiguous(), dense.contiguous()), (heads, width // heads)
    at_once, *tile = tiling(*sizes)
    blocks = triton.cdiv(sizes[0], tile[0]) * triton.cdiv(sizes[1], tile[1])
    tile_rows, in_a_row = split_rows(at_once, rows)
    added, add_stride = (None, 0) if add is None else (add.contiguous(), width * (add.dim() - 1))
    with torch.cuda.device_of(dense):
        _overflow_kernel[len(span_ends), blocks](
            *inputs, span_ends, parts, *sizes, SPAN, at_once, *tile
        )
        _row_kernel[triton.cdiv(rows.size, tile_rows), blocks](
            *inputs, parts, added, out, rows.size, *sizes, add_stride, SPAN, tile_rows, in_a_row,
            *tile,
        )  # fmt: skip
    return out


@entry_dots.triton
def _entry_dots(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    entries, channels = len(rows.other), left.size(1) // heads
    at_once, _, tile_channels = tiling(1, channels)
    out = left.new_empty(entries, heads, dtype=precision(left.dtype))
    inputs = (rows.groups(), rows.other, left.contiguous(), right.contiguous())
    with torch.cuda.device_of(left):
        _dots_kernel[(triton.cdiv(entries * heads, at_once),)](
            *inputs, out, entries, heads, channels, at_once, tile_channels
        )
    return out
