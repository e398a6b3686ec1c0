"""The softmax over classes, whose rows are too short for torch's CPU kernels."""

from torch import Tensor

from pyg_mer.kernels import Fixed, Job, Kernel, Pointer, Primitive, count_parts, empty, share
from pyg_mer.kernels.vector import exp, load, store

LANES = 16


@Primitive
def softmax(logits: Tensor) -> Tensor:
    return logits.softmax(-1)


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
    size, classes = logits.numel(), logits.size(-1)
    if classes >= LANES or size < LANES:
        return logits.softmax(-1)
    out = empty(logits.shape, logits.dtype)
    _softmax(count_parts(4 * size), logits, out, size // classes, classes, Fixed(LANES))
    return out
