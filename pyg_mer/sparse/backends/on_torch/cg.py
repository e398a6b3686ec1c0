"""Steps of conjugate gradients."""

import torch
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .product import product


def cg_steps(
    rows: Compressed, values: Tensor, vectors: tuple[Tensor, Tensor, Tensor], state: Tensor,
    goal: float, count: int,
) -> None:  # fmt: skip
    """Up to `count` steps for the identity plus a matrix, in place and without waiting.

    `vectors` are the solution, the residual and the direction. `state` holds the residual's square
    norm and the steps taken, in float64. No step is taken once that norm is at most `goal`, or if
    the operator is singular along the direction.
    """
    solution, residual, direction = vectors
    for _ in range(count):
        image = product(rows, values, direction, direction) if len(values) else direction
        square, curvature = state[0], torch.dot(direction.flatten(), image.flatten())
        moves = (square > goal) & (curvature > 0)
        step = (square / curvature).where(moves, 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        reached = torch.dot(residual.flatten(), residual.flatten())
        torch.addcmul(residual, direction, (reached / square).where(moves, 0), out=direction)
        state[0] = reached
        state[1] += moves
