"""The sorted structure of a sparse matrix, built once and shared by heads, layers and steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.limits import check_fits_index


class Compressed(NamedTuple):
    """Entries grouped by one axis: group `i` holds positions `ptr[i]` to `ptr[i + 1]`."""

    ptr: Tensor
    other: Tensor  # each entry's place on the other axis
    order: Tensor  # each entry's position before it was grouped


def _stable_order(key: Tensor) -> Tensor:
    # Small mini-batches are too short for torch's radix sort, and NumPy sorts them far faster.
    # The position in the low bits keeps ties in order.
    if key.is_cpu and 0 < len(key) < 2**15 and int(key.max()) < 2**48:
        unique = torch.arange(len(key), device="cpu").add_(key, alpha=2**15)
        unique.numpy().sort()
        return unique.bitwise_and_(2**15 - 1)
    return key.sort(stable=True).indices


def _compress(group: Tensor, index: Tensor, order: Tensor, num_groups: int) -> Compressed:
    ptr = torch.zeros(num_groups + 1, dtype=torch.int32, device=group.device)
    ptr[1:] = torch.bincount(group, minlength=num_groups).cumsum(0)
    return Compressed(ptr, index.index_select(0, order).int(), order.int())


class Pattern:
    """Where the entries of a matrix lie, sorted by row and then by column. Repeats are kept."""

    def __init__(
        self, shape: tuple[int, int], by_row: Compressed, by_col: Compressed | None = None
    ) -> None:
        self.shape = shape
        self.by_row = by_row
        self._by_col = by_col

    @classmethod
    @torch.inference_mode(False)  # Later training steps may reuse the result.
    def from_entries(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Pattern":
        """Sorts entries whose ids are known to be in range."""
        check_fits_index(max(shape), len(row))
        key = col.long().add(row, alpha=shape[1])
        if bool((key[1:] >= key[:-1]).all()):
            order = torch.arange(len(key), device=key.device)
        else:
            order = _stable_order(key)
        return cls(shape, _compress(row, col, order, shape[0]))

    @property
    def by_col(self) -> Compressed:
        """The transposed structure. Its `order` refers to positions in `by_row`."""
        if self._by_col is None:
            with torch.inference_mode(False):
                order = _stable_order(self.col)
                self._by_col = _compress(self.col, self.row, order, self.shape[1])
        return self._by_col

    @property
    def row(self) -> Tensor:
        """Each entry's row, as int32. Built on every access."""
        return torch.repeat_interleave(self.by_row.ptr.diff(), output_size=len(self.col))

    @property
    def col(self) -> Tensor:
        """Each entry's column, as int32."""
        return self.by_row.other

    def sort(self, values: Tensor) -> Tensor:
        """Moves `values[..., E]` from the order of the given entries to the sorted order."""
        return values.index_select(-1, self.by_row.order)

    def unsort(self, values: Tensor) -> Tensor:
        """The inverse of `sort`."""
        order = self.by_row.order
        positions = torch.arange(len(order), dtype=order.dtype, device=order.device)
        return values.index_select(-1, torch.empty_like(order).index_put_((order,), positions))
