"""Random walks on an undirected graph, applied without forming their powers."""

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
from pyg_mer.sparse import Pattern, SparseMatrix, inverse_power


def random_walk(adjacency: SparseMatrix) -> SparseMatrix:
    """`P = D^-1 A`. The row of an isolated node is empty."""
    return adjacency.scaled(rows=inverse_power(adjacency.row_sums()))


def sum_of_steps(walk: SparseMatrix, first: Tensor, count: int) -> Tensor:
    """`first + P first + ...`, with `count` terms. By Horner's rule each takes one pass."""
    total = first
    for _ in range(count - 1):
        total = walk.multiply(total, add=first)
    return total


class LazyWalk:
    """`P_hat = (D + I)^-1 (A + I)`."""

    def __init__(self, adjacency: SparseMatrix) -> None:
        degree, (size, _) = adjacency.row_sums() + 1, adjacency.shape
        check_fits_index(size, len(adjacency.values) + size)
        rows, values = _with_loops(adjacency.pattern.by_row, adjacency.values, degree.reciprocal())
        self.step = SparseMatrix(Pattern(adjacency.shape, rows), values)
        self.degree = degree[:, None]

    def power(self, signal: Tensor, hops: int) -> Tensor:
        """`P_hat^hops @ signal`."""
        for _ in range(hops):
            signal = self.step @ signal
        return signal

    def transposed_power(self, signal: Tensor, hops: int) -> Tensor:
        return self.power(signal / self.degree, hops) * self.degree

    def average(self, signal: Tensor, hops: int) -> Tensor:
        """The mean of `signal` under the weights `S + ... + S^hops`, for GCN's matrix `S`."""
        # S^k is D^1/2 P_hat^k D^-1/2, and the factor on the left cancels in a mean.
        first = self.step.scaled(cols=self.degree[:, 0].rsqrt())
        total_weight = sum_of_steps(self.step, first.row_sums()[:, None], hops)
        signal = first @ signal
        del first
        return sum_of_steps(self.step, signal, hops).div_(total_weight)


@Primitive
def _with_loops(rows: Compressed, values: Tensor, factors: Tensor) -> tuple[Compressed, Tensor]:
    """`diag(factors) (A + I)`."""
    nodes = torch.arange(rows.size, dtype=torch.int32, device=values.device)
    row, col = torch.cat([rows.groups(), nodes]), torch.cat([rows.other, nodes])
    values = torch.cat([values, torch.ones_like(factors)])
    matrix = SparseMatrix.from_entries(row, col, values, (rows.size, rows.size)).scaled(factors)
    return matrix.pattern.by_row._replace(order=None), matrix.values


@Kernel
def _insert_loops(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, factors: Pointer, new_col: Pointer,
    new_values: Pointer, size: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, size)
    for row in range(first, last):
        loop = ptr[row] + row
        for entry in range(ptr[row], ptr[row + 1]):
            is_after = col[entry] > row
            new_col[entry + row + is_after] = col[entry]
            new_values[entry + row + is_after] = values[entry] * factors[row]
            loop += 1 - is_after
        new_col[loop], new_values[loop] = row, factors[row]


@_with_loops.numba
def _with_loops_compiled(
    rows: Compressed, values: Tensor, factors: Tensor
) -> tuple[Compressed, Tensor]:
    col, out = (empty((len(values) + rows.size,), kind) for kind in (torch.int32, values.dtype))
    _insert_loops(row_parts(rows, 2), rows.ptr, rows.other, values, factors, col, out, rows.size)
    ptr = rows.ptr + torch.arange(rows.size + 1, dtype=torch.int32, device="cpu")
    return Compressed(ptr, col), out
