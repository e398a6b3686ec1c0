"""The product of a tall dense matrix and a small one, as in a narrow layer's projection.

A tile of four rows by up to 64 columns fills half of AVX-512's registers, and would overflow those
of other processors.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.backends.tensors import is_batched

from .launch import Fixed, Job, Kernel, Pointer, count_parts, share
from .memory import empty
from .vector import full, load, store

ROWS, LANES = 4, 16
# Terms of a long sum that are taken at once, so that their rows stay in the nearest cache.
_BLOCK = 64
# The weights must fit in the cache, and the work must pay for the call.
_MOST_WEIGHTS, _FEWEST_MULTIPLICATIONS = 2**16, 2**21


@Kernel
def _tiles(
    job: Job, left: Pointer, right: Pointer, out: Pointer, rows: int, inner: int, width: int,
    transposed: int, lanes: int,
) -> None:  # fmt: skip
    """The parts share the rows, or if `left` is `transposed` the terms, each into its own `out`."""
    tiles = -(-rows // ROWS)
    first, last = (0, tiles) if transposed else share(job, tiles)
    begin, end = share(job, inner) if transposed else (0, inner)
    row_step, term_step = (1, rows) if transposed else (inner, 1)
    block, own = (_BLOCK, job.part * tiles * ROWS * width) if transposed else (inner, 0)
    for start in range(begin, end, block):
        for tile in range(first, last):
            row = min(tile * ROWS, rows - ROWS)
            for column in range(0, width, lanes):
                at = own + (tile * ROWS if transposed else row) * width + column
                a = b = c = d = full(out, 0.0, lanes)
                if start > begin:
                    a, b = load(out, at, lanes), load(out, at + width, lanes)
                    c, d = load(out, at + 2 * width, lanes), load(out, at + 3 * width, lanes)
                for term in range(start, min(start + block, end)):
                    factors, place = (
                        load(right, term * width + column, lanes),
                        row * row_step + term * term_step,
                    )
                    a += factors * left[place]
                    b += factors * left[place + row_step]
                    c += factors * left[place + 2 * row_step]
                    d += factors * left[place + 3 * row_step]
                store(out, at, a)
                store(out, at + width, b)
                store(out, at + 2 * width, c)
                store(out, at + 3 * width, d)


def _multiply(left: Tensor, right: Tensor, transposed: bool) -> Tensor:
    inner, width = right.shape
    rows = left.size(int(transposed))
    if width % LANES or rows < ROWS or is_batched(left) or is_batched(right):
        return (left.t() if transposed else left) @ right
    lanes = Fixed(next(size for size in (64, 48, 32, 16) if width % size == 0))
    parts = min(
        count_parts(rows * inner * width // 32), inner if transposed else rows // (2 * ROWS) + 1
    )
    padded = rows + -rows % ROWS
    out = empty((parts, padded, width) if transposed else (rows, width), right.dtype)
    _tiles(parts, left, right, out, rows, inner, width, int(transposed), lanes)
    if not transposed:
        return out
    out = out.sum(0)
    return out if padded == rows else torch.cat([out[: rows - ROWS], out[-ROWS:]])


class TallProduct(torch.autograd.Function):
    """`left @ right` for a tall `left`, or `left.T @ right` for two tall ones."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, transposed: bool) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.transposed = transposed
        return _multiply(left, right, transposed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right = ctx.saved_tensors
        multiply: Any = TallProduct.apply if torch.is_grad_enabled() else _multiply
        factors = (right, grad.t()) if ctx.transposed else (grad, right.t())
        return (
            multiply(*factors, False) if ctx.needs_input_grad[0] else None,
            multiply(left, grad, not ctx.transposed) if ctx.needs_input_grad[1] else None,
            None,
        )


def narrow_linear(x: Tensor, weight: Tensor) -> Tensor | None:
    suits = (
        weight.numel() <= _MOST_WEIGHTS
        and x.numel() * weight.size(0) >= _FEWEST_MULTIPLICATIONS
        and (x.dim(), x.dtype, weight.dtype) == (2, torch.float32, torch.float32)
        and weight.is_cpu
        and not torch.is_autocast_enabled("cpu")
    )
    return TallProduct.apply(x, weight.t(), False) if suits else None
