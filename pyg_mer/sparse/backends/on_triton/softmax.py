"""Attention. A program takes several whole rows, so a hub holds up the one that has it."""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .tiles import split_rows, tiling


@triton.jit
def _block(ptr, rows, ROWS: tl.constexpr, HEADS: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's rows, where their entries start and end, and its heads."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    start = tl.load(ptr + row, mask=row < rows, other=0).to(tl.int64)
    end = tl.load(ptr + row + 1, mask=row < rows, other=0).to(tl.int64)
    return row, start, end, tl.program_id(1) * HEADS + tl.arange(0, HEADS)


@triton.jit
def _scores(  # type: ignore[no-untyped-def]
    col, target, source, edge, row, start, end, head, heads, ENTRIES: tl.constexpr,
):  # fmt: skip
    """For `[rows, entries, heads]` from `start` on: places, which exist, and sums of scores."""
    entry = start[:, None] + tl.arange(0, ENTRIES)[None, :]
    live, head = entry < end[:, None], head[None, None, :]
    mask, place = live[:, :, None] & (head < heads), entry[:, :, None] * heads + head
    sender = tl.load(col + entry, mask=live, other=0).to(tl.int64)
    score = tl.load(source + sender[:, :, None] * heads + head, mask=mask, other=0.0)
    own = (start < end)[:, None, None] & (head < heads)
    score += tl.load(target + row[:, None, None] * heads + head, mask=own, other=0.0)
    if edge is not None:
        score += tl.load(edge + place, mask=mask, other=0.0)
    return place, mask, score


@triton.jit
def _softmax_kernel(  # type: ignore[no-untyped-def]
    ptr, col, target, source, edge, slope, out, rows, heads,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    row, start, end, head = _block(ptr, rows, ROWS, HEADS)
    longest, slope = tl.max(end - start, axis=0), tl.load(slope)
    shift = tl.full((ROWS, HEADS), -3e38, dtype=out.dtype.element_ty)
    total = tl.zeros((ROWS, HEADS), dtype=out.dtype.element_ty)
    done = longest * 0
    while done < longest:  # The largest score and the sum below it, in one pass.
        _, mask, score = _scores(
            col, target, source, edge, row, start + done, end, head, heads, ENTRIES
        )
        score = tl.where(mask, tl.where(score > 0, score, score * slope), float("-inf"))
        higher = tl.maximum(shift, tl.max(score, axis=1))
        total = total * tl.exp(shift - higher) + tl.sum(tl.exp(score - higher[:, None, :]), axis=1)
        shift, done = higher, done + ENTRIES
    total = tl.where(total == 0, 1, total)
    done = longest * 0
    while done < longest:
        place, mask, score = _scores(
            col, target, source, edge, row, start + done, end, head, heads, ENTRIES
        )
        score = tl.where(mask, tl.where(score > 0, score, score * slope), float("-inf"))
        tl.store(out + place, tl.exp(score - shift[:, None, :]) / total[:, None, :], mask=mask)
        done += ENTRIES


@triton.jit
def _softmax_gradient_kernel(  # type: ignore[no-untyped-def]
    ptr, col, target, source, edge, slope, attention, grad, out, rows, heads,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    row, start, end, head = _block(ptr, rows, ROWS, HEADS)
    longest, slope = tl.max(end - start, axis=0), tl.load(slope)
    mean = tl.zeros((ROWS, HEADS), dtype=out.dtype.element_ty)
    done = longest * 0
    while done < longest:
        place, mask, _ = _scores(
            col, target, source, edge, row, start + done, end, head, heads, ENTRIES
        )
        weight = tl.load(attention + place, mask=mask, other=0.0)
        mean += tl.sum(weight * tl.load(grad + place, mask=mask, other=0.0), axis=1)
        done += ENTRIES
    done = longest * 0
    while done < longest:
        place, mask, score = _scores(
            col, target, source, edge, row, start + done, end, head, heads, ENTRIES
        )
        weight = tl.load(attention + place, mask=mask, other=0.0)
        inner = weight * (tl.load(grad + place, mask=mask, other=0.0) - mean[:, None, :])
        tl.store(out + place, tl.where(score > 0, inner, inner * slope), mask=mask)
        done += ENTRIES


def _over_rows(
    kernel: Any, rows: Compressed, target: Tensor, source: Tensor, edge: Tensor | None,
    slope: float, *more: Tensor,
) -> Tensor:  # fmt: skip
    entries, heads = len(rows.other), source.size(1)
    out = source.new_empty(entries, heads)
    if entries == 0:
        return out
    at_once, tile_heads, _ = tiling(heads, 1)
    tile_rows, in_a_row = split_rows(at_once, rows)
    # As a number it would be rounded to float32.
    scores = (target, source, edge, source.new_full((1,), slope))
    grid = triton.cdiv(rows.size, tile_rows), triton.cdiv(heads, tile_heads)
    with torch.cuda.device_of(source):
        kernel[grid](
            rows.ptr, rows.other, *scores, *(each.contiguous() for each in more), out, rows.size,
            heads, tile_rows, in_a_row, tile_heads,
        )  # fmt: skip
    return out


softmax = functools.partial(_over_rows, _softmax_kernel)
softmax_gradient = functools.partial(_over_rows, _softmax_gradient_kernel)
