"""The fused product in Triton, with the two functions of `torch_kernel`.

A hub must not hold up its program, so no program reads more than `SPAN` entries. A row's program
takes the row's first `SPAN` entries. For the rest, the entry list is cut into spans: whatever
overflows within a span belongs to the row that holds the span's first entry. One pass sums those
parts, and the row's program adds them up. This needs no plan, no atomics and no host reads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

SPAN = 256
# The number of elements that a program loads at once.
_TILE = 2048


def supports(dense: Tensor) -> bool:
    runs = dense.is_cuda or triton.knobs.runtime.interpret
    return runs and dense.dtype in (torch.float32, torch.bfloat16, torch.float16)


@triton.jit
def _sum_entries(  # type: ignore[no-untyped-def]
    index, values, dense, start, end, entries, width, channels, column,
    ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    head_start = (column // channels).to(tl.int64) * entries
    total = tl.zeros((ENTRIES, COLUMNS), dtype=tl.float32)
    while start < end:
        entry = start + tl.arange(0, ENTRIES)
        mask = (entry < end)[:, None] & (column < width)[None, :]
        source = tl.load(index + entry, mask=entry < end, other=0).to(tl.int64)
        weight = tl.load(values + head_start[None, :] + entry[:, None], mask=mask, other=0.0)
        feature = tl.load(dense + source[:, None] * width + column[None, :], mask=mask, other=0.0)
        total += weight.to(tl.float32) * feature.to(tl.float32)
        start += ENTRIES
    return tl.sum(total, axis=0)


@triton.jit
def _overflow_kernel(  # type: ignore[no-untyped-def]
    ptr, index, values, dense, span_rows, parts, entries, width, channels,
    SPAN: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    span = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(span_rows + span)
    start = tl.maximum(tl.load(ptr + row).to(tl.int64) + SPAN, span * SPAN)
    end = tl.minimum(tl.load(ptr + row + 1).to(tl.int64), (span + 1) * SPAN)
    if start < end:
        total = _sum_entries(
            index, values, dense, start, end, entries, width, channels, column, ENTRIES, COLUMNS
        )
        tl.store(parts + span * width + column, total, mask=column < width)


@triton.jit
def _row_kernel(  # type: ignore[no-untyped-def]
    ptr, index, values, dense, parts, out, entries, width, channels,
    SPAN: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start = tl.load(ptr + row).to(tl.int64)
    end = tl.load(ptr + row + 1).to(tl.int64)
    cut = tl.minimum(end, start + SPAN)
    total = _sum_entries(
        index, values, dense, start, cut, entries, width, channels, column, ENTRIES, COLUMNS
    )
    if cut < end:
        first, last = cut // SPAN, (end - 1) // SPAN
        while first <= last:
            span = first + tl.arange(0, ENTRIES)
            mask = (span <= last)[:, None] & (column < width)[None, :]
            part = tl.load(parts + span[:, None] * width + column[None, :], mask=mask, other=0.0)
            total += tl.sum(part, axis=0)
            first += ENTRIES
    tl.store(out + row * width + column, total.to(out.dtype.element_ty), mask=column < width)


@triton.jit
def _dots_kernel(  # type: ignore[no-untyped-def]
    rows, index, left, right, out, entries, heads,
    CHANNELS: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # Heads vary fastest, so that programs which read the same nodes run together.
    program = tl.program_id(0).to(tl.int64)
    head = program % heads
    entry = (program // heads) * ENTRIES + tl.arange(0, ENTRIES)
    inside = entry < entries
    left_start = (
        tl.load(rows + entry, mask=inside, other=0).to(tl.int64) * heads + head
    ) * CHANNELS
    right_start = (
        tl.load(index + entry, mask=inside, other=0).to(tl.int64) * heads + head
    ) * CHANNELS
    total = tl.zeros((ENTRIES, COLUMNS), dtype=tl.float32)
    for first in range(0, CHANNELS, COLUMNS):
        channel = first + tl.arange(0, COLUMNS)
        mask = inside[:, None] & (channel < CHANNELS)[None, :]
        ours = tl.load(left + left_start[:, None] + channel[None, :], mask=mask, other=0.0)
        theirs = tl.load(right + right_start[:, None] + channel[None, :], mask=mask, other=0.0)
        total += ours.to(tl.float32) * theirs.to(tl.float32)
    tl.store(out + head * entries + entry, tl.sum(total, axis=1), mask=inside)


def _tile(width: int) -> dict[str, int]:
    columns = min(triton.next_power_of_2(width), 256)
    return {"COLUMNS": columns, "ENTRIES": min(_TILE // columns, 32)}


def product(ptr: Tensor, index: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    _, heads, channels = dense.shape
    rows, entries, width = len(ptr) - 1, len(index), heads * channels
    span_starts = torch.arange(0, entries, SPAN, dtype=ptr.dtype, device=ptr.device)
    span_rows = torch.searchsorted(ptr, span_starts, right=True) - 1
    parts = dense.new_empty(len(span_rows), width, dtype=torch.float32)
    out = dense.new_empty(rows, heads, channels)

    inputs = (ptr, index, values.contiguous(), dense.contiguous())
    sizes, tile = (entries, width, channels, SPAN), _tile(width)
    blocks = triton.cdiv(width, tile["COLUMNS"])
    with torch.cuda.device_of(dense):
        _overflow_kernel[len(span_rows), blocks](*inputs, span_rows, parts, *sizes, **tile)
        _row_kernel[rows, blocks](*inputs, parts, out, *sizes, **tile)
    return out


def entry_dots(ptr: Tensor, index: Tensor, left: Tensor, right: Tensor) -> Tensor:
    _, heads, channels = left.shape
    entries, tile = len(index), _tile(channels)
    rows = torch.repeat_interleave(ptr.diff(), output_size=entries)
    out = left.new_empty(heads, entries, dtype=torch.float32)
    with torch.cuda.device_of(left):
        _dots_kernel[(triton.cdiv(entries, tile["ENTRIES"]) * heads,)](
            rows,
            index,
            left.contiguous(),
            right.contiguous(),
            out,
            entries,
            heads,
            channels,
            **tile,
        )
    return out
