"""Conjugate gradients for many right-hand sides at once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.sparse import SparseMatrix
from pyg_mer.sparse.backends import backend

# Reading the state makes the host wait for an accelerator. Steps past the goal change nothing.
STEPS_BETWEEN_READS = 16


class Iterate(NamedTuple):
    """Where conjugate gradients stopped."""

    solution: Tensor
    iterations: int
    converged: bool


def conjugate_gradients(
    matrix: SparseMatrix,
    rhs: Tensor,
    *,
    tol: float,
    max_iter: int,
    project: Callable[[Tensor], object] | None = None,
) -> Iterate:
    """Solves `(I + matrix) X = rhs`, for a symmetric, positive semi-definite operator.

    Every such system has this form once it is scaled to a unit diagonal.

    The columns are solved as one long vector. They share a spectrum, so that takes about as many
    steps as the slowest of them, and flat sums are much faster than column-wise ones.

    Args:
        matrix: Square, with one head, and of the dtype and device of `rhs`.
        rhs: The right-hand sides, which must lie in the operator's range.
        tol: The absolute Frobenius norm of the residual at which to stop.
        max_iter: The most steps, each with one product.
        project: Removes from its argument, in place, what rounding added outside the operator's
            range, which would otherwise grow without bound.
    """
    if (matrix.shape, matrix.dtype, matrix.heads) != ((len(rhs), len(rhs)), rhs.dtype, 1):
        raise ValueError(f"A {matrix.dtype} matrix of shape {matrix.shape} does not suit 'rhs'.")
    residual = rhs.clone(memory_format=torch.contiguous_format)
    if project is not None:
        project(residual)
    vectors = torch.zeros_like(residual), residual, residual.clone()
    state = rhs.new_zeros(2, dtype=torch.float64)
    state[0] = torch.dot(residual.flatten(), residual.flatten())
    rows, goal = matrix.pattern.by_row._replace(order=None), float(tol) ** 2
    advance = partial(backend(rhs).cg_steps, rows, matrix.values, vectors, state, goal)
    tried, (square, steps) = 0, state.tolist()
    while square > goal and steps == tried < max_iter:
        count = min(STEPS_BETWEEN_READS, max_iter - tried)
        if project is None:
            advance(count)
        else:
            for _ in range(count):
                advance(1)
                project(residual)
        tried, (square, steps) = tried + count, state.tolist()
    return Iterate(vectors[0], int(steps), square <= goal)
