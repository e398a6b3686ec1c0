"""The sorted structure of a sparse matrix, built once and shared by heads, layers and steps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_mer.compat import is_watched, trainable
from pyg_mer.devices import moved
from pyg_mer.kernels import Compressed, precision
from pyg_mer.kernels.structure import permuted, sort_entries, transpose
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import operators


class Pattern:
    """Where the entries of a matrix lie, sorted by row and then by column. Repeats are kept."""

    def __init__(
        self, shape: tuple[int, int], by_row: Compressed, by_col: Compressed | None = None
    ) -> None:
        self.shape = shape
        self.by_row = by_row
        self._by_col = by_col
        self._of_entries: Pattern | None = None
        self.of_dense = False  # whether these are the non-zeros of what the caller holds densely

    @classmethod
    def from_entries(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Pattern":
        """Sorts entries whose ids are known to be in range."""
        check_fits_index(max(shape), row.size(0))
        return cls(shape, sort_entries(row, col, shape))

    @property
    def by_col(self) -> Compressed:
        """The transposed structure. Its `order` refers to positions in `by_row`."""
        if self._by_col is None:
            self._by_col = self._transpose()
        return self._by_col

    @torch.compiler.disable
    def _transpose(self) -> Compressed:
        with trainable():
            return transpose(self.by_row, self.shape[1])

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
        return _permuted(values, self.by_row.order, False)

    def unsort(self, values: Tensor) -> Tensor:
        """The inverse of `sort`."""
        return _permuted(values, self.by_row.order, True)

    def sort_by_col(self, values: Tensor) -> Tensor:
        """Moves the rows of `values` from the sorted order to that of `by_col`."""
        return _permuted(values, self.by_col.order, False)

    def dots(self, left: Tensor, right: Tensor, heads: int) -> Tensor:
        """`[entries, heads]`: the dot product of `left[i]` and `right[j]` for each entry."""
        self.check_rows(left, right, None)
        return operators.entry_dots(self, left, right.to(left.dtype), heads)

    def pair_scores(
        self, left: Tensor, right: Tensor, edge: Tensor | None, weight: Tensor | None, slope: float
    ) -> Tensor:
        """`[entries, heads]`: `leaky_relu(left[i] + right[j] + edge[e])` for each entry.

        With a `weight` of shape `[heads, channels]`, a head's score is the weighted sum over its
        channels. Without one, each column is a head.
        """
        self.check_rows(left, right, edge)
        dtype, heads = precision(left.dtype), left.size(1) if weight is None else weight.size(0)
        tensors: Any = left, right, edge, None if weight is None else weight.view(left.size(1))
        tensors = [each if each is None else each.to(dtype).contiguous() for each in tensors]
        return operators.pair_scores(self, *tensors, heads, float(slope))

    def check_rows(self, left: Tensor, right: Tensor, edge: Tensor | None) -> None:
        """The kernels check no bounds."""
        sizes = (*self.shape, self.by_row.other.size(0))
        for operand, size in zip((left, right, edge), sizes, strict=True):
            if operand is not None and operand.shape != (size, left.size(1)):
                raise ValueError(f"Expected the shape {[size, left.size(1)]}, got {operand.shape}.")

    def of_entries(self) -> "Pattern":
        """The same rows with a column for each entry, to multiply what belongs to the entries."""
        if is_watched():
            return self._with_entries_as_columns()
        with trainable():
            self._of_entries = self._of_entries or self._with_entries_as_columns()
        return self._of_entries

    def _with_entries_as_columns(self) -> "Pattern":
        ptr, count = self.by_row.ptr, self.col.size(0)
        places = torch.arange(count + 1, dtype=torch.int32, device=ptr.device)
        by_col = Compressed(places, self.row, places[:-1])
        return Pattern((self.shape[0], count), Compressed(ptr, places[:-1]), by_col)

    def split(self, starts: Sequence[int]) -> Iterator[tuple[slice, "Pattern"]]:
        """The runs of rows that begin at `starts`: where their entries lie, and their patterns."""
        (ptr, col, _), bounds = self.by_row, [*starts, self.shape[0]]
        for (first, last), (start, stop) in zip(
            pairwise(bounds), pairwise(ptr[bounds].tolist()), strict=True
        ):
            rows = Compressed(ptr[first : last + 1] - start, col[start:stop])
            yield slice(start, stop), Pattern((last - first, self.shape[1]), rows)

    def copied_tensors(self) -> list[Tensor]:
        """The six tensors as results of an operator, which a compiler may overwrite."""
        in_place = torch.arange(self.col.size(0), dtype=torch.int32, device=self.col.device)
        return [in_place if part is None else part.clone() for part in (*self.by_row, *self.by_col)]

    @classmethod
    def from_tensors(cls, shape: tuple[int, int], parts: list[Tensor]) -> "Pattern":
        return cls(shape, Compressed(*parts[:3]), Compressed(*parts[3:6]))

    def to(self, device: torch.device) -> "Pattern":
        def axis(parts: Compressed) -> Compressed:
            order = None if parts.order is None else moved(parts.order, device)
            return Compressed(moved(parts.ptr, device), moved(parts.other, device), order)

        return Pattern(self.shape, axis(self.by_row), axis(self.by_col))


class Terms(NamedTuple):
    """What attention's scores are made of. An entry's score is that of `Pattern.pair_scores`.

    Without a `slope` it is the dot product of `left[i]` and `right[j] + edge[e]`, and `edge[e]` is
    also added to the message.
    """

    left: Tensor
    right: Tensor
    edge: Tensor | None = None
    weight: Tensor | None = None
    slope: float | None = None

    @property
    def sent_by_edges(self) -> Tensor | None:
        return self.edge if self.slope is None else None

    def scores(self, pattern: Pattern, heads: int) -> Tensor:
        if self.slope is not None:
            return pattern.pair_scores(self.left, self.right, self.edge, self.weight, self.slope)
        scores = pattern.dots(self.left, self.right, heads)
        if self.edge is None:
            return scores
        return scores + pattern.of_entries().dots(self.left, self.edge, heads)


def _permuted(values: Tensor, order: Tensor | None, back: bool) -> Tensor:
    return values if order is None else permuted(values, order, back)
