"""The softmax over rows. A program takes several whole rows, so a hub holds up its program."""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_mer.kernels import Compressed
from pyg_mer.kernels.attention import softmax_, softmax_gradient
from pyg_mer.kernels.triton.tiles import split_rows, tiling


@triton.jit
def _block(ptr, rows, ROWS: tl.constexpr):  # type: ignore[no-untyped-def]
    """Where the entries of this program's rows start and end."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    start = tl.load(ptr + row, mask=row < rows, other=0).to(tl.int64)
    return start, tl.load(ptr + row + 1, mask=row < rows, other=0).to(tl.int64)


@triton.jit
def _places(start, end, heads, ENTRIES: tl.constexpr, HEADS: tl.constexpr):  # type: ignore[no-untyped-def]
    """The places `[rows, entries, heads]` from `start` on, and which of them exist."""
    entry = (start[:, None] + tl.arange(0, ENTRIES)[None, :])[:, :, None]
    head = (tl.program_id(1) * HEADS + tl.arange(0, HEADS))[None, None, :]
    return entry * heads + head, (entry < end[:, None, None]) & (head < heads)


@triton.jit
def _softmax_kernel(  # type: ignore[no-untyped-def]
    ptr, scores, out, rows, heads, ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr
):
    start, end = _block(ptr, rows, ROWS)
    longest = tl.max(end - start, axis=0)
    shift = tl.full((ROWS, HEADS), -3e38, dtype=out.dtype.element_ty)
    total = tl.zeros((ROWS, HEADS), dtype=out.dtype.element_ty)
    done = longest * 0
    while done < longest:  # One pass finds the largest score and the sum of the shifted terms.
        place, mask = _places(start + done, end, heads, ENTRIES, HEADS)
        score = tl.load(scores + place, mask=mask, other=float("-inf"))
        higher = tl.maximum(shift, tl.max(score, axis=1))
        total = total * tl.exp(shift - higher) + tl.sum(tl.exp(score - higher[:, None, :]), axis=1)
        shift, done = higher, done + ENTRIES
    total = tl.where(total == 0, 1, total)
    done = longest * 0
    while done < longest:
        place, mask = _places(start + done, end, heads, ENTRIES, HEADS)
        score = tl.load(scores + place, mask=mask, other=float("-inf"))
        tl.store(out + place, tl.exp(score - shift[:, None, :]) / total[:, None, :], mask=mask)
        done += ENTRIES


@triton.jit
def _softmax_gradient_kernel(  # type: ignore[no-untyped-def]
    ptr, attention, grad, out, rows, heads,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    start, end = _block(ptr, rows, ROWS)
    longest = tl.max(end - start, axis=0)
    mean = tl.zeros((ROWS, HEADS), dtype=out.dtype.element_ty)
    done = longest * 0
    while done < longest:
        place, mask = _places(start + done, end, heads, ENTRIES, HEADS)
        weight = tl.load(attention + place, mask=mask, other=0.0)
        mean += tl.sum(weight * tl.load(grad + place, mask=mask, other=0.0), axis=1)
        done += ENTRIES
    done = longest * 0
    while done < longest:
        place, mask = _places(start + done, end, heads, ENTRIES, HEADS)
        weight = tl.load(attention + place, mask=mask, other=0.0)
        inner = weight * (tl.load(grad + place, mask=mask, other=0.0) - mean[:, None, :])
        tl.store(out + place, inner, mask=mask)
        done += ENTRIES


def _over_rows(kernel: Any, rows: Compressed, *values: Tensor) -> Tensor:
    out = values[0].new_empty(values[0].shape)
    if out.numel() == 0:
        return out
    heads = out.size(1)
    at_once, tile_heads, _ = tiling(heads, 1)
    tile_rows, in_a_row = split_rows(at_once, rows)
    grid = triton.cdiv(rows.size, tile_rows), triton.cdiv(heads, tile_heads)
    inputs = (each.contiguous() for each in values)
    with torch.cuda.device_of(out):
        kernel[grid](rows.ptr, *inputs, out, rows.size, heads, tile_rows, in_a_row, tile_heads)
    return out


softmax_.triton(partial(_over_rows, _softmax_kernel))
softmax_gradient.triton(partial(_over_rows, _softmax_gradient_kernel))
