"""The sorted structure of a sparse matrix, built once and shared by heads, layers and steps."""

import torch
from torch import Tensor

from pyg_mer.limits import check_fits_index
from pyg_mer.sparse.backends import backend, differentiable_backend, trainable
from pyg_mer.sparse.backends.compressed import Compressed


class Pattern:
    """Where the entries of a matrix lie, sorted by row and then by column. Repeats are kept."""

    def __init__(
        self, shape: tuple[int, int], by_row: Compressed, by_col: Compressed | None = None
    ) -> None:
        self.shape = shape
        self.by_row = by_row
        self._by_col = by_col

    @classmethod
    def from_entries(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Pattern":
        """Sorts entries whose ids are known to be in range."""
        check_fits_index(max(shape), row.size(0))
        return cls(shape, backend(row).sort_entries(row, col, shape))

    @property
    def by_col(self) -> Compressed:
        """The transposed structure. Its `order` refers to positions in `by_row`."""
        if self._by_col is None:
            self._by_col = self._transpose()
        return self._by_col

    @torch.compiler.disable
    def _transpose(self) -> Compressed:
        with trainable():
            return backend(self.col).transpose(self.by_row, self.shape[1])

    @property
    def row(self) -> Tensor:
        """Each entry's row, as int32. Built on every access."""
        return self.by_row.groups()

    @property
    def col(self) -> Tensor:
        """Each entry's column, as int32."""
        return self.by_row.other

    def sort(self, values: Tensor) -> Tensor:
        """Moves the rows of `values` from the order of the given entries to the sorted order.

        The result is `values` itself if the entries came sorted.
        """
        return _permuted(values, self.by_row.order, back=False)

    def unsort(self, values: Tensor) -> Tensor:
        """The inverse of `sort`."""
        return _permuted(values, self.by_row.order, back=True)

    def sort_by_col(self, values: Tensor) -> Tensor:
        """Moves the rows of `values` from the sorted order to that of `by_col`."""
        return _permuted(values, self.by_col.order, back=False)

    def for_operators(self, transposed: bool) -> tuple[Tensor | None, ...]:
        """`ptr` and `other` by row, then the structure by column, or three Nones if unneeded."""
        by_col = self.by_col if transposed or torch.compiler.is_compiling() else (None, None, None)
        return self.by_row.ptr, self.by_row.other, *by_col

    def copied_tensors(self) -> list[Tensor]:
        """The six tensors as results of an operator, which a compiler may overwrite."""
        in_place = torch.arange(self.col.size(0), dtype=torch.int32, device=self.col.device)
        return [in_place if part is None else part.clone() for part in (*self.by_row, *self.by_col)]

    @classmethod
    def from_tensors(cls, shape: tuple[int, int], parts: list[Tensor]) -> "Pattern":
        return cls(shape, Compressed(*parts[:3]), Compressed(*parts[3:6]))

    def to(self, device: torch.device | str) -> "Pattern":
        def moved(axis: Compressed) -> Compressed:
            order = None if axis.order is None else axis.order.to(device)
            return Compressed(axis.ptr.to(device), axis.other.to(device), order)

        return Pattern(self.shape, moved(self.by_row), moved(self.by_col))


def _permuted(values: Tensor, order: Tensor | None, back: bool) -> Tensor:
    return values if order is None else differentiable_backend(values).permuted(values, order, back)
