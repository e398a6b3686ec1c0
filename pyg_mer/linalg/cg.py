"""Conjugate gradients for many right-hand sides at once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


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
    project: Callable[[Tensor], Tensor] | None = None,
) -> Iterate:
    """Solves `matmul(X) = rhs` for a symmetric, positive semi-definite operator.

    The columns are solved as one long vector. They share a spectrum, so that takes about as many
    steps as the slowest of them, and flat sums are much faster than column-wise ones.

    Args:
        matmul: Applies the operator to a tensor shaped like `rhs`.
        rhs: The right-hand sides, which must lie in the operator's range.
        tol: The absolute Frobenius norm of the residual at which to stop.
        max_iter: The most calls of `matmul`.
        project: Removes from the residual what rounding added outside the operator's range, which
            would otherwise grow without bound. It may work in place.
    """
    residual = rhs.clone(memory_format=torch.contiguous_format)
    solution, direction = torch.zeros_like(residual), residual.clone()
    square, iterations = _dot(residual, residual), 0
    while square > tol**2 and iterations < max_iter:
        image = matmul(direction)
        curvature = _dot(direction, image)
        if not curvature > 0:  # Singular at this precision: no step can help.
            break
        step = square / curvature
        solution.add_(direction, alpha=step)
        residual.sub_(image, alpha=step)
        if project is not None:
            residual = project(residual)
        previous, square = square, _dot(residual, residual)
        torch.add(residual, direction, alpha=square / previous, out=direction)
        iterations += 1
    return Iterate(solution, iterations, square <= tol**2)


def _dot(left: Tensor, right: Tensor) -> float:
    return float(torch.dot(left.flatten(), right.flatten()))
