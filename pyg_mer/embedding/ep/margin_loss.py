"""The margin loss of Embedding Propagation."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_mer.embedding.ep.label_types import LabelType
from pyg_mer.embedding.ep.triplets import triplet_losses
from pyg_mer.kernels.primitive import choice, use_kernel
from pyg_mer.sparse import SparseMatrix


class Triplets(NamedTuple):
    """Anchor nodes, each with its neighbours and a random other node. Ids index `labels`."""

    labels: LabelType
    neighbors: SparseMatrix  # [anchors, nodes]
    transposed: SparseMatrix
    pairs: Tensor  # [2, anchors]: each anchor, and the other node
    weight: Tensor  # 0 for anchors that do not count, and even shares of 1 for the rest
    margin: float

    def loss(self, embedder: torch.nn.Module) -> Tensor:
        return _MarginLoss.apply(self.labels.embed(embedder).to(self.weight.dtype), self)


class _MarginLoss(torch.autograd.Function):
    """The weighted sum of `relu(margin + ||r - h[anchor]|| - ||r - h[other]||)`, for `r = N h`.

    Training is bound by passes over these rows, and autograd would make several times as many.
    """

    @staticmethod
    def forward(ctx: Any, h: Tensor, triplets: Triplets) -> Tensor:
        r, rest = triplets.neighbors @ h, (triplets.pairs, triplets.weight, triplets.margin)
        losses, direct = triplet_losses(r, h, *rest)
        ctx.save_for_backward(r, direct)  # `r` now holds its own gradient.
        ctx.transposed, ctx.kernel = triplets.transposed, choice.kernel
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        through_neighbors, direct = ctx.saved_tensors
        with use_kernel(ctx.kernel):
            gradient = ctx.transposed.multiply(through_neighbors, add=direct)
        # The factor is mostly 1, and only on the CPU is it free to ask.
        return gradient if grad.is_cpu and grad == 1 else gradient.mul_(grad), None
