"""Passes over `[nodes, tasks, classes]`, whose rows are too short for torch's CPU kernels."""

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
    share,
)
from pyg_mer.kernels.vector import (
    exp,
    load,
    store,
)

LANES = 16


@Primitive
def softmax(logits: Tensor) -> Tensor:
    return logits.softmax(2)


@Kernel
def _softmax(job: Job, logits: Pointer, out: Pointer, rows: int, classes: int, lanes: int) -> None:
    """The exponentials are taken in vectors that run across rows."""
    first, last = share(job, rows)
    start, stop = first * classes, last * classes
    for row in range(start, stop, classes):
        largest = logits[row]
        for column in range(1, classes):
            largest = max(largest, logits[row + column])
        for column in range(classes):
            out[row + column] = logits[row + column] - largest
    ending = exp(load(out, stop - lanes, lanes))
    for place in range(start, stop - lanes, lanes):
        store(out, place, exp(load(out, place, lanes)))
    store(out, stop - lanes, ending)
    for row in range(start, stop, classes):
        total = out[row]
        for column in range(1, classes):
            total += out[row + column]
        for column in range(classes):
            out[row + column] /= total


@softmax.numba
def _softmax_compiled(logits: Tensor) -> Tensor:
    size, classes = logits.numel(), logits.size(2)
    if classes >= LANES or size < LANES:
        return logits.softmax(2)
    out = empty(logits.shape, logits.dtype)
    _softmax(count_parts(4 * size), logits, out, size // classes, classes, Fixed(LANES))
    return out


@Primitive
def normalised_sums(weights: Tensor, factors: Tensor, part: Tensor) -> Tensor:
    """Scales each node's weights by its part's factors, divides by their sum, and sums each part.

    `factors` and the result are `[parts, tasks, classes]`, in float64.
    """
    scaled = weights * (factors if len(factors) == 1 else factors.index_select(0, part))
    scaled /= scaled.sum(2, keepdim=True)
    if len(factors) == 1:  # Atomic additions to a few places would queue up on a GPU.
        return scaled.sum(0, keepdim=True)
    return torch.zeros_like(factors).index_add_(0, part, scaled)


@Kernel
def _normalised_sums(
    job: Job, weights: Pointer, factors: Pointer, part: Pointer, sums: Pointer, nodes: int,
    tasks: int, classes: int, size: int,
) -> None:  # fmt: skip
    """Each job has `size` sums of its own."""
    first, last = share(job, nodes)
    for node in range(first, last):
        for task in range(tasks):
            row, place = (node * tasks + task) * classes, (part[node] * tasks + task) * classes
            total = 0.0
            for column in range(classes):
                total += weights[row + column] * factors[place + column]
            own, inverse = job.part * size + place, 1 / total
            for column in range(classes):
                sums[own + column] += weights[row + column] * inverse


@normalised_sums.numba
def _normalised_sums_compiled(weights: Tensor, factors: Tensor, part: Tensor) -> Tensor:
    jobs = count_parts(2 * weights.numel())
    sums = factors.new_zeros(jobs, *factors.shape)
    _normalised_sums(jobs, weights, factors, part, sums, *weights.shape, factors.numel())
    return sums.sum(0).mul_(factors)
