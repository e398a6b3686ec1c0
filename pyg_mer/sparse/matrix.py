"""A sparse matrix, or one matrix a head on a shared pattern, that multiplies dense tensors."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.pattern import Compressed, Pattern
from pyg_mer.sparse.product import EagerProduct, product, run_product


def inverse_power(values: Tensor, exponent: float = 1.0) -> Tensor:
    """`values ** -exponent`, with 0 for 0 in the result and in its gradient."""
    return torch.where(values > 0, values, torch.inf).pow(-exponent)


class SparseMatrix:
    """Values on a `Pattern`: `[entries]`, or `[heads, entries]`, in the pattern's sorted order.

    `matrix @ dense` takes `[columns, ...]`, or `[columns, heads, ...]` if there are heads. It has
    the dtype of `dense`, and gradients reach both operands.
    """

    def __init__(
        self, pattern: Pattern, values: Tensor, values_by_col: Tensor | None = None
    ) -> None:
        self.pattern = pattern
        self.values = values
        self.values_by_col = values_by_col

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
        by_col = self.values.detach().index_select(-1, self.pattern.by_col.order)
        return SparseMatrix(self.pattern, self.values, by_col)

    def first_heads(self, heads: int) -> "SparseMatrix":
        if heads == self.values.size(0):
            return self
        by_col = None if self.values_by_col is None else self.values_by_col[:heads]
        return SparseMatrix(self.pattern, self.values[:heads], by_col)

    def transposed(self) -> "SparseMatrix":
        """A new matrix: keep it rather than transposing for every product."""
        by_col = self.pattern.by_col
        pattern = Pattern((self.shape[1], self.shape[0]), by_col)
        return SparseMatrix(pattern, pattern.sort(self.values))

    def scaled(self, rows: Tensor | None = None, cols: Tensor | None = None) -> "SparseMatrix":
        """`diag(rows) @ self @ diag(cols)`."""
        values = self.values
        if rows is not None:
            values = values * rows.index_select(0, self.pattern.row)
        if cols is not None:
            values = values * cols.index_select(0, self.pattern.col)
        return self.with_values(values)

    def row_sums(self) -> Tensor:
        return self @ self.values.new_ones(self.shape[1], *self.values.shape[:-1])

    def to(self, device: torch.device | str) -> "SparseMatrix":
        by_row, by_col = (
            Compressed(*(tensor.to(device) for tensor in axis))
            for axis in (self.pattern.by_row, self.pattern.by_col)
        )
        return SparseMatrix(Pattern(self.shape, by_row, by_col), self.values.to(device))

    def multiply(self, dense: Tensor, kernel: str = "torch") -> Tensor:
        """`self @ dense` with the named kernel."""
        # The kernels do not check bounds.
        expected = (self.shape[1], *self.values.shape[:-1])
        if dense.shape[: len(expected)] != expected:
            raise ValueError(
                f"Expected an operand whose shape starts with {list(expected)}, "
                f"but it has {list(dense.shape)}."
            )
        values, by_col, operand = self.values, self.values_by_col, dense
        if values.dim() == 1:
            values, operand = values[None], dense[:, None]
            by_col = None if by_col is None else by_col[None]
        operand = operand[..., None].flatten(2)
        ptr, col, _ = self.pattern.by_row
        needs_grad = torch.is_grad_enabled() and (dense.requires_grad or values.requires_grad)
        if needs_grad or torch.compiler.is_compiling():
            multiply = product if torch.compiler.is_compiling() else EagerProduct.apply
            out = multiply(operand, values, by_col, ptr, col, *self.pattern.by_col, False, kernel)
        else:
            out = run_product(ptr, col, values, operand, kernel)
        return out.view(self.shape[0], *dense.shape[1:])

    __matmul__ = multiply
