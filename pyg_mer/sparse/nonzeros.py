"""Finding the non-zeros of a dense matrix. The kernels take one pass, with a bit an element."""

import torch
from torch import Tensor

from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    share,
    share_rows,
)
from pyg_mer.kernels.structure import sort_entries
from pyg_mer.kernels.vector import (
    count_bits,
    load,
    lowest_bit,
    nonzero_bits,
)

WORD = 64


@Primitive
def mark_nonzeros(dense: Tensor) -> tuple[Tensor, int]:
    """A small tensor that tells where the non-zeros lie, and their number."""
    marks = dense != 0
    return marks, int(marks.count_nonzero())


@Kernel
def _mark(job: Job, dense: Pointer, marks: Pointer, rows: int, width: int, words: int) -> int:
    first, last = share(job, rows)
    count = 0
    for row in range(first, last):
        for word in range(words):
            start, bits = row * width + word * WORD, 0
            length = min(width - word * WORD, WORD)
            if start + WORD <= rows * width:  # What belongs to the next row is cut off.
                bits = nonzero_bits(load(dense, start, WORD))
                bits &= (1 << length) - 1 if length < WORD else -1
            else:
                for place in range(length):
                    bits |= (dense[start + place] != 0) << place
            marks[row * words + word] = bits
            count += count_bits(bits)
    return count


@mark_nonzeros.numba
def _mark_nonzeros_compiled(dense: Tensor) -> tuple[Tensor, int]:
    rows, width = dense.shape
    marks = empty((rows, -(-width // WORD)), torch.int64)
    return marks, _mark(count_parts(rows * width // 8), dense, marks, rows, width, marks.size(1))


@Primitive
def compress_marks(marks: Tensor, count: int) -> Compressed:
    """The marked entries, by row and then by column."""
    row, col = marks.nonzero(as_tuple=True)
    return sort_entries(row, col, (marks.size(0), marks.size(1)))._replace(order=None)


@Kernel
def _list_marks(
    job: Job, marks: Pointer, ptr: Pointer, col: Pointer, rows: int, words: int
) -> None:
    entry = ptr[0] = 0
    for row in range(rows):
        for word in range(words):
            bits = marks[row * words + word]
            while bits:
                col[entry] = word * WORD + lowest_bit(bits)
                bits &= bits - 1
                entry += 1
        ptr[row + 1] = entry


@compress_marks.numba
def _compress_marks_compiled(marks: Tensor, count: int) -> Compressed:
    out = Compressed(empty((marks.size(0) + 1,), torch.int32), empty((count,), torch.int32))
    _list_marks(1, marks, out.ptr, out.other, *marks.shape)
    return out


@Primitive
def sample_entries(rows: Compressed, dense: Tensor) -> Tensor:
    """The elements of `dense` at the entries."""
    return dense[rows.groups(), rows.other]


@Kernel
def _sample(
    job: Job, ptr: Pointer, col: Pointer, dense: Pointer, out: Pointer, rows: int, width: int
) -> None:
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for entry in range(ptr[row], ptr[row + 1]):
            out[entry] = dense[row * width + col[entry]]


@sample_entries.numba
def _sample_entries_compiled(rows: Compressed, dense: Tensor) -> Tensor:
    out = empty(rows.other.shape, dense.dtype)
    _sample(count_parts(4 * out.numel()), rows.ptr, rows.other, dense, out, *dense.shape)
    return out
