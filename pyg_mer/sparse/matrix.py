"""A sparse matrix, or one matrix a head on a shared pattern, that multiplies dense tensors."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.checks import check_same_device
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse.backends import (
    backend,
    choice,
    differentiable_backend,
    needs_gradient,
    trainable,
)
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.on_torch.structure import merge_repeats
from pyg_mer.sparse.operators import product
from pyg_mer.sparse.pattern import Pattern


class SparseMatrix:
    """Values on a `Pattern`: `[entries]`, or `[entries, heads]`, in the pattern's sorted order.

    `matrix @ dense` takes `[columns, ...]`, whose rows hold an equal share for each head in turn.
    It has the dtype of `dense`, finds its kernel from the device, and passes gradients to both.
    """

    def __init__(
        self, pattern: Pattern, values: Tensor, values_by_col: Tensor | None = None
    ) -> None:
        self.pattern = pattern
        self.values = values
        self.values_by_col = values_by_col
        self._first_heads: dict[int, SparseMatrix] = {}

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
        return type(self)(self.pattern, values)

    def for_training(self) -> "SparseMatrix":
        """The same matrix with everything ready that a backward pass needs."""
        self.pattern.for_operators(transposed=True)
        if backend(self.values).is_quick_at_random(self.values):
            return self
        by_col = self.pattern.sort_by_col(self.values.detach())
        return SparseMatrix(self.pattern, self.values, by_col)

    def first_heads(self, heads: int) -> "SparseMatrix":
        if heads == self.heads:
            return self
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or needs_gradient(self.values):
            return self.with_values(self.values[:, :heads])
        if heads not in self._first_heads:  # A copy, as reading a few heads among many is slow.
            with trainable():
                both = (self.values.detach(), self.values_by_col)
                copies = (each if each is None else each[:, :heads].contiguous() for each in both)
                self._first_heads[heads] = SparseMatrix(self.pattern, *copies)  # type: ignore[arg-type]
        return self._first_heads[heads]

    def merged(self) -> "SparseMatrix":
        """The same matrix without repeated entries."""
        row, col = self.pattern.row, self.pattern.col
        if not ((col[1:] == col[:-1]) & (row[1:] == row[:-1])).any():
            return self
        by_row, values = merge_repeats(row, col, self.values, self.shape[0])
        return SparseMatrix(Pattern(self.shape, by_row), values)

    def transposed(self) -> "SparseMatrix":
        """A new matrix: keep it rather than transposing for every product."""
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
        primitives = differentiable_backend(self.values, rows, cols)
        return self.with_values(primitives.scaled(self.pattern.by_row, self.values, rows, cols))

    def row_sums(self) -> Tensor:
        return differentiable_backend(self.values).row_sums(self.pattern.by_row, self.values)

    def to(self, device: torch.device | str) -> "SparseMatrix":
        return SparseMatrix(self.pattern.to(device), self.values.to(device))

    def multiply(self, dense: Tensor, add: Tensor | None = None) -> Tensor:
        """`self @ dense + add` in one pass. `add` is shaped like the result, or like its rows."""
        rows, cols = self.shape
        operand = dense if dense.dim() == 2 else dense[..., None].flatten(1)
        # The kernels do not check bounds.
        if operand.size(0) != cols or operand.size(1) % self.heads:
            raise ValueError(
                f"Expected an operand whose shape starts with {[cols, *self.values.shape[1:]]}, "
                f"but it has {list(dense.shape)}."
            )
        if dense.device != self.values.device:
            check_same_device("x", dense.device, "edge_index", self.device)
        if add is not None:
            width = operand.size(1)
            if add.dtype != dense.dtype or add.shape not in ((width,), (rows, width)):
                return self.multiply(dense) + add
        structure = self.pattern.for_operators(needs_gradient(dense, self.values))
        out = product(
            operand, self.values, self.values_by_col, add, *structure, False, choice.kernel
        )
        return out if dense.dim() == 2 else out.view(rows, *dense.shape[1:])

    __matmul__ = multiply
