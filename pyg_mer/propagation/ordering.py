"""Renumbers the nodes by their number of neighbours, which speeds up products."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.pattern import Compressed


class Ordered(NamedTuple):
    matrix: SparseMatrix  # for products only: a row's columns are not sorted
    order: Tensor  # the old number of each new node
    place: Tensor  # the new number of each old node


def order_by_row_length(matrix: SparseMatrix) -> Ordered:
    """On short rows a CPU spends half its time mispredicting their ends, unless they are alike."""
    ptr, col, _ = matrix.pattern.by_row
    length, order = ptr.diff().sort(stable=True)
    nodes = torch.arange(len(order), dtype=col.dtype, device=col.device)
    place = torch.empty_like(nodes).index_copy_(0, order, nodes)
    new_ptr = torch.cat([ptr[:1], length.cumsum(0, dtype=ptr.dtype)])
    shift = ptr.index_select(0, order) - new_ptr[:-1]
    entries = torch.arange(len(col), dtype=col.dtype, device=col.device)
    entries += shift.repeat_interleave(length, output_size=len(col))
    new_col = place.index_select(0, col.index_select(0, entries))
    pattern = Pattern(matrix.shape, Compressed(new_ptr, new_col, entries))
    return Ordered(SparseMatrix(pattern, pattern.sort(matrix.values)), order, place)
