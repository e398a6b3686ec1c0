"""The margin loss of Embedding Propagation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_mer.sparse import inverse_power


class MarginLosses(torch.autograd.Function):
    """`relu(margin + ||r - h[anchor]|| - ||r - h[negative]||)` for each row `r`.

    Training is bound by passes over these rows, and autograd would make twice as many.
    """

    @staticmethod
    def forward(
        ctx: Any, r: Tensor, h: Tensor, anchor: Tensor, negative: Tensor, margin: float
    ) -> Tensor:
        near, far = (h.index_select(0, nodes).sub_(r) for nodes in (anchor, negative))
        near_length, far_length = near.norm(dim=1), far.norm(dim=1)
        losses = (margin + near_length - far_length).relu()
        ctx.save_for_backward(near, far, near_length, far_length, losses, anchor, negative)
        ctx.shape = h.shape
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        near, far, near_length, far_length, losses, anchor, negative = ctx.saved_tensors
        grad = grad * (losses > 0)
        pull = near * (grad * inverse_power(near_length))[:, None]
        push = far * (grad * inverse_power(far_length))[:, None]
        h_grad = pull.new_zeros(ctx.shape).index_add_(0, anchor, pull)
        h_grad.index_add_(0, negative, push, alpha=-1)
        return push.sub_(pull), h_grad, None, None, None
