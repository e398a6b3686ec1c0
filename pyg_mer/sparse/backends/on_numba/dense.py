"""Passes over dense tensors that would otherwise cost as much as the sparse products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.backends.tensors import is_batched

from .launch import Fixed, Job, Kernel, Pointer, count_parts, share
from .memory import empty
from .vector import full, if_greater, load, store, uniform

DROPOUT_LANES = 32
COMPARED_AT_ONCE = 4096


@Kernel
def _drop(
    job: Job, values: Pointer, out: Pointer, size: int, seed: int, p: float, lanes: int
) -> None:
    first, last = share(job, -(-size // lanes))
    chance = full(values, p, lanes)
    for block in range(first, last):
        start = min(block * lanes, size - lanes)
        kept = if_greater(chance, uniform(chance, seed + start), 0.0, 1 / (1 - p))
        store(out, start, load(values, start, lanes) * kept)


class _SeededDropout(torch.autograd.Function):
    """It is its own gradient, and finds its mask again from the seed rather than storing it."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, p: float, seed: int) -> Tensor:
        ctx.arguments = p, seed
        size, out = values.numel(), empty(values.shape, values.dtype)
        _drop(count_parts(size // 2), values, out, size, seed, p, Fixed(DROPOUT_LANES))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if is_batched(grad):
            ones = torch.ones(grad.shape, dtype=grad.dtype, device="cpu")
            return grad * _SeededDropout.apply(ones, *ctx.arguments), None, None
        return _SeededDropout.apply(grad, *ctx.arguments), None, None


def dropout(values: Tensor, p: float) -> Tensor:
    readable = values.dtype in (torch.float32, torch.float64, torch.bfloat16)
    if p == 1 or values.numel() < DROPOUT_LANES or not readable:
        return torch.nn.functional.dropout(values, p)
    # torch's CPU generator would take half of a training step. It seeds a far faster one.
    return _SeededDropout.apply(values, float(p), int(torch.randint(2**62, (), device="cpu")))


@Kernel
def _differ(job: Job, left: Pointer, right: Pointer, size: int) -> int:
    start, stop = share(job, size)
    while start < stop:
        end, found = min(start + COMPARED_AT_ONCE, stop), False
        for place in range(start, end):
            found |= left[place] != right[place]
        if found:
            return 1
        start = end
    return 0


def _equal(left: Tensor, right: Tensor) -> bool:
    if left.itemsize < 4:
        return torch.equal(left, right)
    return not _differ(count_parts(left.nbytes // 16), left, right, left.numel())


def first_equal(tensors: Sequence[Tensor], candidates: Sequence[Sequence[Tensor]]) -> int | None:
    return next((i for i, each in enumerate(candidates) if all(map(_equal, tensors, each))), None)
