"""A sparse matrix, or one matrix a head on a shared pattern, that multiplies dense tensors."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import threshold

from pyg_mer.checks import check_same_device
from pyg_mer.compat import is_watched, needs_gradient, trainable
from pyg_mer.devices import moved
from pyg_mer.kernels import Compressed, launch, precision
from pyg_mer.kernels.product import row_sums, scaled
from pyg_mer.kernels.structure import merge_repeats
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import operators
from pyg_mer.sparse.pattern import Pattern
from pyg_mer.sparse.rows import RowSelection

# Beyond this, a second copy of the values costs more in memory than it saves in time.
_LARGEST_COPIED_BYTES = 2**28
_MOST_VARIANTS = 4


def inverse_power(values: Tensor, exponent: float = 1.0) -> Tensor:
    """`values ** -exponent`, with 0 for 0 in the result and in its gradient."""
    return threshold(values, 0, torch.inf).pow(-exponent)


class SparseMatrix:
    """Values on a `Pattern`: `[entries]`, or `[entries, heads]`, in the pattern's sorted order.

    `matrix @ dense` takes `[columns, ...]`, whose rows hold an equal share for each head in turn.
    It has the dtype of `dense`, finds its kernel from the device, and passes gradients to both.
    """

    def __init__(self, pattern: Pattern, values: Tensor, *, reused: bool = False) -> None:
        """A matrix that is `reused` for many steps may keep its values in column order too."""
        self.pattern = pattern
        self.values = values
        self.reused = reused
        self._values_by_col: Tensor | None = None
        self._variants: dict[Hashable, SparseMatrix] = {}

    @classmethod
    def from_entries(
        cls, row: Tensor, col: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> "SparseMatrix":
        """Builds a matrix from entries in any order. Repeated entries add up in products."""
        pattern = Pattern.from_entries(row, col, shape)
        return cls(pattern, pattern.sort(values))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def heads(self) -> int:
        return self.values.size(1) if self.values.dim() > 1 else 1

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return SparseMatrix(self.pattern, values)

    def for_training(self) -> "SparseMatrix":
        """The same matrix with everything ready that a backward pass needs."""
        matrix = SparseMatrix(self.pattern, self.values, reused=True)
        matrix._prepare_backward()
        return matrix

    def _prepare_backward(self) -> None:
        values, _ = self.values, self.pattern.by_col
        fits_cache = values.is_cpu and values.nbytes <= launch.CACHED_BYTES
        if not fits_cache and values.nbytes <= _LARGEST_COPIED_BYTES:
            with trainable():
                self._values_by_col = self.pattern.sort_by_col(values.detach())
        self.reused = False

    def first_heads(self, heads: int) -> "SparseMatrix":
        if heads == self.heads:
            return self
        # A copy, as reading a few heads among many is slow.
        return self._variant(heads, lambda: self.with_values(self.values[:, :heads].contiguous()))

    def times(self, factor: float) -> "SparseMatrix":
        return self._variant(("times", factor), lambda: self.with_values(self.values * factor))

    def _variant(self, key: Hashable, build: Callable[[], "SparseMatrix"]) -> "SparseMatrix":
        """A matrix that is made from this one, and kept with it if this one is fixed."""
        if is_watched() or self.values.requires_grad:
            return build()
        if key not in self._variants:
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            with trainable():
                self._variants[key] = build()
            self._variants[key].reused = True
        return self._variants[key]

    def merged(self) -> "SparseMatrix":
        """The same matrix without repeated entries."""
        row, col = self.pattern.row, self.pattern.col
        if not ((col[1:] == col[:-1]) & (row[1:] == row[:-1])).any():
            return self
        by_row, values = merge_repeats(row, col, self.values, self.shape[0])
        return SparseMatrix(Pattern(self.shape, by_row), values)

    def t(self) -> "SparseMatrix":
        """The transpose. It is a new matrix: keep it rather than transposing for every product."""
        pattern = Pattern((self.shape[1], self.shape[0]), self.pattern.by_col)
        return SparseMatrix(pattern, pattern.sort(self.values))

    def on_both_sides(self) -> "SparseMatrix":
        """`[[0, A], [A^T, 0]]`, whose first entries are those of `A` in their order."""
        rows, cols, size = self.pattern.by_row, self.pattern.by_col, sum(self.shape)
        check_fits_index(size, 2 * rows.other.size(0))
        ptr = torch.cat([rows.ptr, cols.ptr[1:] + rows.other.size(0)])
        both = Compressed(ptr, torch.cat([rows.other + rows.size, cols.other]))
        values = torch.cat([self.values, self.pattern.sort_by_col(self.values)])
        return SparseMatrix(Pattern((size, size), both), values)

    def scaled(self, rows: Tensor | None = None, cols: Tensor | None = None) -> "SparseMatrix":
        """`diag(rows) @ self @ diag(cols)`, for a single head."""
        return self.with_values(scaled(self.pattern.by_row, self.values, rows, cols))

    def row_sums(self) -> Tensor:
        return row_sums(self.pattern.by_row, self.values)

    def softmax(self) -> "SparseMatrix":
        """Over the entries of each row, for values `[entries, heads]`, which it may overwrite."""
        scores = self.values.to(precision(self.dtype)).contiguous()
        return self.with_values(operators.softmax(self.pattern, scores))

    def to(self, device: torch.device | str) -> "SparseMatrix":
        device = torch.device(device)
        return SparseMatrix(self.pattern.to(device), moved(self.values, device))

    def kept_on(self, device: torch.device) -> "SparseMatrix":
        return self._variant(device, lambda: self.to(device))

    def to_dense(self) -> Tensor:
        place = self.pattern.col.long().add_(self.pattern.row, alpha=self.shape[1])
        cells = self.values.new_zeros(self.shape[0] * self.shape[1])
        return cells.index_add_(0, place, self.values).view(self.shape)

    def to_torch(self) -> Tensor:
        index = torch.stack([self.pattern.row, self.pattern.col])
        return torch.sparse_coo_tensor(index, self.values, self.shape, check_invariants=False)

    def index_select(self, dim: int, index: Tensor) -> "SparseMatrix":
        """Some rows, as from a dense tensor, at a cost that follows their entries."""
        assert dim == 0
        chosen = RowSelection.of(self.pattern, index)
        col, values = (t.index_select(0, chosen.position) for t in (self.pattern.col, self.values))
        return SparseMatrix(chosen.pattern(col, self.shape[1]), values)

    def split(self, size: int) -> Iterator["SparseMatrix"]:
        """Runs of `size` rows, as from a dense tensor. They share this matrix's memory."""
        for entries, pattern in self.pattern.split(range(0, self.shape[0], size)):
            yield SparseMatrix(pattern, self.values[entries])

    def _operand(self, dense: Tensor) -> Tensor:
        """With two dimensions, and checked, since the kernels check no bounds."""
        operand = dense if dense.dim() == 2 else dense[..., None].flatten(1)
        if operand.size(0) != self.pattern.shape[1] or operand.size(1) % self.heads:
            raise ValueError(
                f"Expected an operand whose shape starts with "
                f"{[self.shape[1], *self.values.shape[1:]]}, but it has {list(dense.shape)}."
            )
        if dense.device != self.values.device:
            check_same_device("x", dense.device, "edge_index", self.device)
        return operand

    def extremes(self, dense: Tensor, largest: bool, single_winner: bool) -> Tensor:
        """As `self @ dense` for one head, but with the largest or least term in place of the sum.

        An empty row gives 0. With `single_winner` the first of several tied entries gets their
        gradient, and otherwise they share it.
        """
        operand, sign = self._operand(dense).to(precision(dense.dtype)), 1.0 if largest else -1.0
        values = self.values.to(operand.dtype)
        if operand.numel() == 0:
            return self.multiply(dense)
        out = operators.extremes(self.pattern, operand, values, sign, single_winner).to(dense.dtype)
        return out if dense.dim() == 2 else out.view(self.shape[0], *dense.shape[1:])

    def multiply(self, dense: Tensor, add: Tensor | None = None) -> Tensor:
        """`self @ dense + add` in one pass. `add` is shaped like the result, or like its rows."""
        rows, operand = self.pattern.shape[0], self._operand(dense)
        if add is not None:
            width = operand.size(1)
            if add.dtype != dense.dtype or add.shape not in ((width,), (rows, width)):
                return self.multiply(dense) + add
        if self.reused and needs_gradient(dense) and not is_watched():
            self._prepare_backward()
        out = operators.product(self.pattern, operand, self.values, self._values_by_col, add, False)
        return out if dense.dim() == 2 else out.view(rows, *dense.shape[1:])

    __matmul__ = multiply
