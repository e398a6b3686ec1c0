"""Passes over dense tensors that would otherwise cost as much as the sparse products."""

from collections.abc import Sequence

import torch
from torch import Tensor


def dropout(values: Tensor, p: float) -> Tensor:
    """Dropout that torch's generator decides, with gradients of any order."""
    return torch.nn.functional.dropout(values, p)


def first_equal(tensors: Sequence[Tensor], candidates: Sequence[Sequence[Tensor]]) -> int | None:
    """The position of a candidate whose tensors equal `tensors`. The host waits only once."""
    pairs = [
        (ours, theirs) for each in candidates for ours, theirs in zip(tensors, each, strict=True)
    ]
    same = torch.stack([(ours == theirs).all() for ours, theirs in pairs]).tolist()
    size = len(tensors)
    return next((i for i in range(len(candidates)) if all(same[i * size : (i + 1) * size])), None)


def cg_step(
    solution: Tensor, residual: Tensor, direction: Tensor, image: Tensor, state: Tensor, goal: float
) -> None:
    """One step of conjugate gradients in place, where `image` is the operator on `direction`.

    `state` holds the residual's square norm and the steps taken, in float64. No step is taken once
    that norm is at most `goal`, or if the operator is singular along the direction.
    """
    square = state[0]
    curvature = torch.dot(direction.flatten(), image.flatten())
    moves = (square > goal) & (curvature > 0)
    step = (square / curvature).where(moves, 0)
    solution.addcmul_(direction, step)
    residual.addcmul_(image, step, value=-1)
    reached = torch.dot(residual.flatten(), residual.flatten())
    torch.addcmul(residual, direction, (reached / square).where(moves, 0), out=direction)
    state[0] = reached
    state[1] += moves
