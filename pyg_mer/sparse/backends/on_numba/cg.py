"""Steps of conjugate gradients, in which each thread keeps its own rows in its cache."""

import functools

import torch
from numba import uint64
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .launch import Job, Kernel, Pointer, jit, share_rows
from .memory import empty
from .product import _parts, _product
from .tiles import entries_ahead, tiling

_multiply = _product.jitted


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
    """Three phases a step. The lines of `sums` hold squares and curvatures in turn, by part."""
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


def cg_steps(
    rows: Compressed, values: Tensor, vectors: tuple[Tensor, Tensor, Tensor], state: Tensor,
    goal: float, count: int,
) -> None:  # fmt: skip
    direction = vectors[2]
    parts = _parts(rows, direction.size(1))
    sums = state.new_zeros(2 * count + 1, parts)
    sums[0, 0] = state[0]
    _cg_steps(
        parts, rows.ptr, rows.other, torch.int32, values, *vectors,
        empty(direction.shape, direction.dtype), state, sums, goal, rows.size,
        entries_ahead(direction), *tiling(1, direction.size(1), values.itemsize), phases=3 * count,
    )  # fmt: skip
