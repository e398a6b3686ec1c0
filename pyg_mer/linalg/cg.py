"""Conjugate gradients for many right-hand sides at once."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from numba import uint64
from torch import Tensor

from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    empty,
    entries_ahead,
    jit,
    row_parts,
    share_rows,
    tiling,
)
from pyg_mer.kernels.product import product, product_kernel
from pyg_mer.sparse import SparseMatrix

# Reading the state makes the host wait for an accelerator. Steps past the goal change nothing.
STEPS_BETWEEN_READS = 16


class Iterate(NamedTuple):
    """Where conjugate gradients stopped."""

    solution: Tensor
    iterations: int
    converged: bool


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of two blocks of columns, each taken as one long vector."""
    return torch.dot(first.flatten(), second.flatten())


def excess(matrix: SparseMatrix, found: Tensor, rhs: Tensor) -> Tensor:
    """`(I + matrix) @ found - rhs`, which is minus the residual."""
    return matrix.multiply(found, add=found).sub_(rhs)


class Search(NamedTuple):
    """What conjugate gradients carry from step to step. All of it changes in place."""

    solution: Tensor
    residual: Tensor
    direction: Tensor
    state: Tensor  # the residual's square norm and the steps taken, in float64

    @classmethod
    def start(cls, residual: Tensor) -> Self:
        state = residual.new_zeros(2, dtype=torch.float64)
        state[0] = dot(residual, residual)
        return cls(torch.zeros_like(residual), residual, residual.clone(), state)

    def step(self, image: Tensor, goal: float = 0.0) -> None:
        """One step, where `image` is the operator times `direction`. The host does not wait.

        Nothing moves once the square norm is at most `goal`, or along a singular direction.
        """
        solution, residual, direction, state = self
        square, curvature = state[0], dot(direction, image)
        moves = (square > goal) & (curvature > 0)
        length = (square / curvature).where(moves, 0)
        solution.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        reached = dot(residual, residual)
        torch.addcmul(residual, direction, (reached / square).where(moves, 0), out=direction)
        state[0] = reached
        state[1] += moves


def conjugate_gradients(
    matrix: SparseMatrix,
    rhs: Tensor,
    *,
    tol: float,
    max_iter: int,
    project: Callable[[Tensor], object] | None = None,
    gives_up: Callable[[dict[int, float]], bool] | None = None,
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
        gives_up: Says whether to stop early, given the residual's square norm after some of the
            steps so far, by their number.
    """
    if (matrix.shape, matrix.dtype, matrix.heads) != ((len(rhs), len(rhs)), rhs.dtype, 1):
        raise ValueError(f"A {matrix.dtype} matrix of shape {matrix.shape} does not suit 'rhs'.")
    residual = rhs.clone(memory_format=torch.contiguous_format)
    if project is not None:
        project(residual)
    search = Search.start(residual)
    rows, goal = matrix.pattern.by_row._replace(order=None), float(tol) ** 2
    advance = functools.partial(_steps, search, rows, matrix.values, goal)
    tried, (square, steps) = 0, search.state.tolist()
    squares: dict[int, float] = {}
    while square > goal and steps == tried < max_iter:
        squares[tried] = square
        if gives_up is not None and gives_up(squares):
            break
        count = min(STEPS_BETWEEN_READS, max_iter - tried)
        if project is None:
            advance(count)
        else:
            for _ in range(count):
                advance(1)
                project(residual)
        tried, (square, steps) = tried + count, search.state.tolist()
    return Iterate(search.solution, int(steps), square <= goal)


@Primitive
def _steps(search: Search, rows: Compressed, values: Tensor, goal: float, count: int) -> None:
    """Up to `count` steps for the identity plus a matrix."""
    direction = search.direction
    for _ in range(count):
        search.step(product(rows, values, direction, direction) if len(values) else direction, goal)


_multiply = product_kernel.jitted


@jit
def _total(sums: Pointer, line: int, parts: int) -> float:
    total = 0.0
    for part in range(parts):
        total += sums[line * parts + part]
    return total


@functools.partial(Kernel, reorder_sums=True)
def _cg_steps(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, values: Pointer, solution: Pointer,
    residual: Pointer, direction: Pointer, image: Pointer, state: Pointer, sums: Pointer,
    goal: float, rows: int, ahead: int, heads: int, width: int, tile_heads: int, tile_width: int,
    lanes: int,
) -> None:  # fmt: skip
    """Three phases a step, in which each thread keeps its own rows in its cache.

    The lines of `sums` hold squares and curvatures in turn, with a column for each part.
    """
    line, phase = 2 * (job.phase // 3), job.phase % 3
    square, total = _total(sums, line, job.parts), 0.0
    if not square > goal:  # The later lines stay 0, so the later steps end here too.
        return
    first, last = share_rows(job, ptr, rows)
    start, stop = uint64(first * width), uint64(last * width)
    if phase == 0:
        _multiply(
            Job(0, job.part, job.parts), ptr, index, order, values, direction, direction, image,
            rows, width, ahead, heads, width, tile_heads, tile_width, lanes,
        )  # fmt: skip
        for place in range(start, stop):
            total += direction[place] * image[place]
        sums[(line + 1) * job.parts + job.part] = total
        return
    curvature = _total(sums, line + 1, job.parts)
    if not curvature > 0:
        return
    step = square / curvature
    if phase == 1:
        for place in range(start, stop):
            left = residual[place] - step * image[place]
            residual[place] = left
            total += left * left
        sums[(line + 2) * job.parts + job.part] = total
        return
    reached = _total(sums, line + 2, job.parts)
    ratio = reached / square
    for place in range(start, stop):
        solution[place] += step * direction[place]
        direction[place] = residual[place] + ratio * direction[place]
    if job.part == 0:
        state[0], state[1] = reached, state[1] + 1


@_steps.numba
def _steps_compiled(
    search: Search, rows: Compressed, values: Tensor, goal: float, count: int
) -> None:
    solution, residual, direction, state = search
    parts = row_parts(rows, 2 + direction.size(1) // 16)
    sums = state.new_zeros(2 * count + 1, parts)
    sums[0, 0] = state[0]
    _cg_steps(
        parts, rows.ptr, rows.other, torch.int32, values, solution, residual, direction,
        empty(direction.shape, direction.dtype), state, sums, goal, rows.size,
        entries_ahead(direction), *tiling(1, direction.size(1), values.itemsize), phases=3 * count,
    )  # fmt: skip
