"""Passes over `[nodes, tasks, classes]`, whose rows are too short for torch's CPU kernels."""

import torch
from torch import Tensor


def class_softmax(logits: Tensor) -> Tensor:
    return logits.softmax(2)


def normalised_sums(weights: Tensor, factors: Tensor, part: Tensor) -> Tensor:
    """Scales each node's weights by its part's factors, divides by their sum, and sums each part.

    `factors` and the result are `[parts, tasks, classes]`, in float64.
    """
    scaled = weights * (factors if len(factors) == 1 else factors.index_select(0, part))
    scaled /= scaled.sum(2, keepdim=True)
    if len(factors) == 1:  # Atomic additions to a few places would queue up on a GPU.
        return scaled.sum(0, keepdim=True)
    return torch.zeros_like(factors).index_add_(0, part, scaled)
