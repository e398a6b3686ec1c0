"""Finding the non-zeros of a dense matrix in one pass, with a bit for each element."""

import torch
from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .launch import Job, Kernel, Pointer, count_parts, share, share_rows
from .memory import empty
from .vector import count_bits, load, lowest_bit, nonzero_bits

WORD = 64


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


def mark_nonzeros(dense: Tensor) -> tuple[Tensor, int]:
    rows, width = dense.shape
    marks = empty((rows, -(-width // WORD)), torch.int64)
    return marks, _mark(count_parts(rows * width // 8), dense, marks, rows, width, marks.size(1))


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


def compress_marks(marks: Tensor, count: int) -> Compressed:
    out = Compressed(empty((marks.size(0) + 1,), torch.int32), empty((count,), torch.int32))
    _list_marks(1, marks, out.ptr, out.other, *marks.shape)
    return out


@Kernel
def _sample(
    job: Job, ptr: Pointer, col: Pointer, dense: Pointer, out: Pointer, rows: int, width: int
) -> None:
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for entry in range(ptr[row], ptr[row + 1]):
            out[entry] = dense[row * width + col[entry]]


def sample_entries(rows: Compressed, dense: Tensor) -> Tensor:
    out = empty(rows.other.shape, dense.dtype)
    _sample(count_parts(4 * out.numel()), rows.ptr, rows.other, dense, out, *dense.shape)
    return out
