"""The margin loss of triplets, together with its gradients."""

import torch
from torch import Tensor

from .walks import inverse_power


def triplet_losses(
    points: Tensor, rows: Tensor, pairs: Tensor, weight: Tensor, margin: float
) -> tuple[Tensor, Tensor]:
    """`weight * relu(margin + ||point - rows[near]|| - ||point - rows[far]||)` for each point.

    `pairs` holds the row `near` and the row `far`. Also returns the gradient of the sum for `rows`,
    and overwrites `points` with theirs.
    """
    near, far = (rows.index_select(0, ids).sub_(points) for ids in pairs)
    near_length, far_length = near.norm(dim=1), far.norm(dim=1)
    losses = (margin + near_length - far_length).relu()
    slope = weight * (losses > 0)
    pull = near.mul_((slope * inverse_power(near_length))[:, None])
    push = far.mul_((slope * inverse_power(far_length))[:, None])
    torch.sub(push, pull, out=points)
    gradient = torch.zeros_like(rows).index_add_(0, pairs[0], pull)
    return losses * weight, gradient.index_add_(0, pairs[1], push, alpha=-1)
