"""The margin loss of triplets, together with its gradients."""

import functools
import math

import torch
from torch import Tensor

from pyg_mer.kernels import (
    Fixed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    jit,
    share,
)
from pyg_mer.kernels.vector import (
    prefetch,
)
from pyg_mer.sparse import inverse_power

AHEAD = 4
LINE_LANES = 16


@Primitive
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


@jit
def _ask_for(rows: Pointer, row: int, width: int, lanes: int) -> None:
    for column in range(0, width, lanes):
        prefetch(rows, row * width + column, lanes)


@jit
def _distance(points: Pointer, point: int, rows: Pointer, row: int, width: int) -> float:
    total = points[point * width] - points[point * width]  # A zero of their dtype.
    for column in range(width):
        difference = rows[row * width + column] - points[point * width + column]
        total += difference * difference
    return math.sqrt(total)


@functools.partial(Kernel, reorder_sums=True)
def _triplets(
    job: Job, points: Pointer, rows: Pointer, pairs: Pointer, weight: Pointer, losses: Pointer,
    slopes: Pointer, gradient: Pointer, count: int, size: int, width: int, margin: float,
    lanes: int,
) -> None:  # fmt: skip
    """Three passes: the losses and slopes, the gradient of the rows, and that of the points."""
    first, last = share(job, count)
    if job.phase == 0:
        for point in range(first, last):
            _ask_for(rows, pairs[count + min(point + AHEAD, last - 1)], width, lanes)
            near = _distance(points, point, rows, pairs[point], width)
            far = _distance(points, point, rows, pairs[count + point], width)
            loss = max(margin + near - far, 0.0)
            losses[point] = weight[point] * loss
            slopes[point] = weight[point] / near if loss > 0 and near > 0 else 0.0
            slopes[count + point] = -weight[point] / far if loss > 0 and far > 0 else 0.0
    elif job.phase == 1:
        # Each part adds only to rows of its own, so the sums do not depend on the threads.
        low, high = share(job, size)
        for place in range(low * width, high * width):
            gradient[place] = 0
        for point in range(count):
            later = count + min(point + 2 * AHEAD, count - 1)
            if low <= pairs[later] < high and slopes[later] != 0:
                _ask_for(rows, pairs[later], width, lanes)
                _ask_for(gradient, pairs[later], width, lanes)
            for end in (point, count + point):
                row, slope = pairs[end], slopes[end]
                if low <= row < high and slope != 0:
                    for column in range(width):
                        difference = rows[row * width + column] - points[point * width + column]
                        gradient[row * width + column] += slope * difference
    else:
        for point in range(first, last):
            later = count + min(point + AHEAD, last - 1)
            if slopes[later] != 0:
                _ask_for(rows, pairs[later], width, lanes)
            pull, push = slopes[point], slopes[count + point]
            near_row = pairs[point] * width
            far_row = pairs[count + point] * width if push != 0 else near_row
            for column in range(width):
                here = points[point * width + column]
                towards, away = here - rows[near_row + column], here - rows[far_row + column]
                points[point * width + column] = pull * towards + push * away


@triplet_losses.numba
def _triplet_losses_compiled(
    points: Tensor, rows: Tensor, pairs: Tensor, weight: Tensor, margin: float
) -> tuple[Tensor, Tensor]:
    count, width = points.shape
    losses, slopes = empty((count,), rows.dtype), empty((2, count), rows.dtype)
    gradient = empty(rows.shape, rows.dtype)
    _triplets(
        count_parts((count + len(rows)) * width // 4), points, rows, pairs, weight, losses, slopes,
        gradient, count, len(rows), width, float(margin), Fixed(LINE_LANES), phases=3,
    )  # fmt: skip
    return losses, gradient
