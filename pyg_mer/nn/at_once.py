"""Attention in one Triton kernel, as a differentiable function."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer import compat
from pyg_mer.kernels.primitive import kernel_for
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.pattern import Terms


def has_one_kernel(sent: Tensor, heads: int) -> bool:
    """Whether `attend_at_once` can serve."""
    if compat.is_watched() or kernel_for(sent) != "triton":
        return False
    from pyg_mer.kernels.triton.attention import WIDEST_HEAD

    return sent.size(1) <= heads * WIDEST_HEAD


def attend_at_once(pattern: Pattern, terms: Terms, sent: Tensor, heads: int, p: float) -> Tensor:
    """The sums of `sent` by the attention, after dropout with the probability `p`."""
    pattern.check_rows(*terms[:3])
    kept = None
    if p:
        kept = sent.new_empty(len(pattern.col), heads, dtype=torch.uint8).bernoulli_(1 - p)
    slope = None if terms.slope is None else float(terms.slope)
    out = _AtOnce.apply(pattern, heads, slope, kept, *terms[:4], sent)
    # The product also leaves the caller a tensor that it may change in place.
    return (out * (1 / (1 - p) if p < 1 else 0)).to(sent.dtype)


class _AtOnce(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, heads: int, slope: float | None, kept: Any, *tensors: Any
    ) -> Tensor:
        from pyg_mer.kernels.triton.attention import attend

        results = attend(pattern.by_row, heads, slope, tensors[:4], tensors[4], kept)
        ctx.settings = pattern, heads, slope
        ctx.save_for_backward(kept, *tensors, *results)
        return results[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from pyg_mer.kernels.triton.attention import attend_gradients

        (pattern, heads, slope), (kept, *saved) = ctx.settings, ctx.saved_tensors
        if compat.is_plain(grad) and not torch.is_grad_enabled():
            axes, terms, sent = (pattern.by_row, pattern.by_col), saved[:4], saved[4]
            grads = attend_gradients(*axes, heads, slope, terms, sent, kept, grad, saved[5:])
            return None, None, None, None, *grads
        # For higher and vectorised gradients, autograd must see the steps one by one.
        higher, needed = torch.is_grad_enabled(), ctx.needs_input_grad[4:]
        with torch.enable_grad():
            given: Any = [None if each is None else each.view_as(each) for each in saved[:5]]
            scores = Terms(given[0], given[1], given[2], given[3], slope).scores(pattern, heads)
            weights = SparseMatrix(pattern, scores).softmax().values
            out = SparseMatrix(pattern, weights if kept is None else weights * kept) @ given[4]
        wanted = [each for each, wants in zip(given, needed, strict=True) if wants]
        found = iter(torch.autograd.grad(out, wanted, grad, create_graph=higher))
        return None, None, None, None, *[next(found) if wants else None for wants in needed]
