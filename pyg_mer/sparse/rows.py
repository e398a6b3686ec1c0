"""Some rows of a sparse matrix, at a cost that follows their entries."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.kernels import Compressed
from pyg_mer.sparse.pattern import Pattern


class RowSelection(NamedTuple):
    """The first entries of some rows of a pattern."""

    ptr: Tensor  # where each row starts in the selection
    row: Tensor  # each entry's row in the selection
    position: Tensor  # and its place in the pattern

    @classmethod
    def of(cls, pattern: Pattern, rows: Tensor, most: int | None = None) -> Self:
        """An accelerator is waited for once."""
        start = pattern.by_row.ptr.index_select(0, rows)
        sizes = pattern.by_row.ptr.index_select(0, rows + 1) - start
        sizes = sizes if most is None else sizes.clamp(max=most)
        ptr = torch.nn.functional.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))
        total = int(ptr[-1])
        row = torch.repeat_interleave(sizes, output_size=total)
        shift = (start - ptr[:-1]).index_select(0, row)
        return cls(ptr, row, torch.arange(total, device=rows.device).add_(shift))

    def pattern(self, col: Tensor, num_cols: int) -> Pattern:
        """For columns that ascend in each row."""
        return Pattern((len(self.ptr) - 1, num_cols), Compressed(self.ptr, col.int()))
