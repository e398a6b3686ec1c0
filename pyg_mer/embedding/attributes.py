"""Node attributes, with the same few operations whether they are dense or sparse."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import scatter

from pyg_mer.sparse import Features, SparseMatrix, inverse_power, read_features


def read_attributes(x: Tensor | SparseTensor) -> Features:
    """Checks `x`, and stores it sparsely if it is mostly zeros."""
    return read_features(x, sparsify=True)


def check_width(x: Features, expected: int, reason: str) -> None:
    if x.shape[1] != expected:
        raise ValueError(
            f"'x' has {x.shape[1]} columns but {reason} {expected}. "
            "Give every graph the same attributes, or make a model for these."
        )


def entries(x: Features) -> Tensor:
    return x.values if isinstance(x, SparseMatrix) else x


def with_entries(x: Features, values: Tensor) -> Features:
    return x.with_values(values) if isinstance(x, SparseMatrix) else values


def divide_rows(x: Features, divisors: Tensor) -> Features:
    """Rows whose divisor is 0 become 0."""
    factors = inverse_power(divisors)
    return x.scaled(rows=factors) if isinstance(x, SparseMatrix) else x * factors[:, None]


def row_sums(x: Features) -> Tensor:
    return x.row_sums() if isinstance(x, SparseMatrix) else x.sum(1)


def row_masses(x: Features) -> Tensor:
    """The L1 norm of each row."""
    return row_sums(with_entries(x, entries(x).abs()))


def column_sums(x: Features) -> Tensor:
    if isinstance(x, SparseMatrix):
        return scatter(x.values.double(), x.pattern.col.long(), dim_size=x.shape[1])
    return x.sum(0, dtype=torch.float64)


def unit_rows(x: Features, column_weight: Tensor) -> Features:
    """`x * column_weight`, with every row that is not empty scaled to length 1."""
    weight = column_weight.to(x.device, x.dtype)
    x = divide_rows(x, row_masses(x))  # Keeps the squares below from overflowing.
    x = x.scaled(cols=weight) if isinstance(x, SparseMatrix) else x * weight
    return divide_rows(x, row_sums(with_entries(x, entries(x).square())).sqrt())


def count_whole_multiples(x: Features) -> Tensor:
    """How many positive entries are whole multiples of the smallest one in their row.

    Nearly all are if the rows hold counts, even after `NormalizeFeatures` has rescaled them.
    """
    positive = entries(x).where(entries(x) > 0, torch.inf)
    if isinstance(x, SparseMatrix):
        row = x.pattern.row.long()
        ratios = positive / scatter(positive, row, dim_size=x.shape[0], reduce="min")[row]
    else:
        ratios = positive / positive.amin(1, keepdim=True)
    return ((ratios - ratios.round()).abs() < 1e-3).count_nonzero()
