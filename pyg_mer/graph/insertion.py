"""Adds entries to every row of a sparse matrix, without sorting it again."""

import torch
from torch import Tensor

from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    empty,
    row_parts,
    share_rows,
)
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import Pattern, SparseMatrix


def with_runs(matrix: SparseMatrix, starts: Tensor, runs: Tensor, width: int) -> SparseMatrix:
    """Row `i` gains `runs[i]` from the column `starts[i]` on, where it has no entries yet."""
    check_fits_index(max(len(runs), width), len(matrix.values) + runs.numel())
    rows, values = _inserted(matrix.pattern.by_row, matrix.values, starts, runs, width)
    return SparseMatrix(Pattern((len(runs), width), rows), values)


@Primitive
def _inserted(
    rows: Compressed, values: Tensor, starts: Tensor, runs: Tensor, width: int
) -> tuple[Compressed, Tensor]:
    nodes, steps = (torch.arange(n, dtype=torch.int32, device=runs.device) for n in runs.shape)
    row = torch.cat([rows.groups(), nodes.repeat_interleave(len(steps))])
    col = torch.cat([rows.other, (starts[:, None] + steps).flatten()])
    values = torch.cat([values, runs.flatten()])
    matrix = SparseMatrix.from_entries(row, col, values, (rows.size, width))
    return matrix.pattern.by_row._replace(order=None), matrix.values


@Kernel
def _insert(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, starts: Pointer, runs: Pointer,
    new_col: Pointer, new_values: Pointer, size: int, length: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, size)
    for row in range(first, last):
        shift, start, stop = row * length, ptr[row], ptr[row + 1]
        before = 0
        for entry in range(start, stop):
            before += col[entry] < starts[row]
        for entry in range(start, start + before):
            new_col[entry + shift], new_values[entry + shift] = col[entry], values[entry]
        for step in range(length):
            new_col[start + before + shift + step] = starts[row] + step
            new_values[start + before + shift + step] = runs[shift + step]
        shift += length
        for entry in range(start + before, stop):
            new_col[entry + shift], new_values[entry + shift] = col[entry], values[entry]


@_inserted.numba
def _inserted_compiled(
    rows: Compressed, values: Tensor, starts: Tensor, runs: Tensor, width: int
) -> tuple[Compressed, Tensor]:
    col, out = (empty((len(values) + runs.numel(),), kind) for kind in (torch.int32, values.dtype))
    _insert(row_parts(rows, 2), rows.ptr, rows.other, values, starts, runs, col, out, *runs.shape)
    steps = torch.arange(rows.size + 1, dtype=torch.int32, device="cpu")
    return Compressed(rows.ptr.add(steps, alpha=runs.size(1)), col), out
