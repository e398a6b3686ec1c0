"""Conjugate gradients for many right-hand sides at once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.sparse.backends import backend

# Reading the state makes the host wait for an accelerator. Steps past the goal change nothing.
STEPS_BETWEEN_READS = 8


class Iterate(NamedTuple):
    """Where conjugate gradients stopped."""

    solution: Tensor
    iterations: int
    converged: bool


def conjugate_gradients(
    matmul: Callable[[Tensor], Tensor],
    rhs: Tensor,
    *,
    tol: float,
    max_iter: int,
    project: Callable[[Tensor], object] | None = None,
) -> Iterate:
    """Solves `matmul(X) = rhs` for a symmetric, positive semi-definite operator.

    The columns are solved as one long vector. They share a spectrum, so that takes about as many
    steps as the slowest of them, and flat sums are much faster than column-wise ones.

    Args:
        matmul: Applies the operator to a tensor shaped like `rhs`.
        rhs: The right-hand sides, which must lie in the operator's range.
        tol: The absolute Frobenius norm of the residual at which to stop.
        max_iter: The most calls of `matmul`.
        project: Removes from its argument, in place, what rounding added outside the operator's
            range, which would otherwise grow without bound.
    """
    residual = rhs.clone(memory_format=torch.contiguous_format)
    if project is not None:
        project(residual)
    solution, direction = torch.zeros_like(residual), residual.clone()
    state = rhs.new_zeros(2, dtype=torch.float64)
    state[0] = torch.dot(residual.flatten(), residual.flatten())
    step, goal = backend(rhs).cg_step, float(tol) ** 2
    between_reads = 1 if rhs.is_cpu else STEPS_BETWEEN_READS
    calls = 0
    square, steps = state.tolist()
    while square > goal and steps == calls < max_iter:
        for _ in range(min(between_reads, max_iter - calls)):
            step(solution, residual, direction, matmul(direction), state, goal)
            if project is not None:
                project(residual)
            calls += 1
        square, steps = state.tolist()
    return Iterate(solution, int(steps), square <= goal)
