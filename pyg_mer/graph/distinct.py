"""Finds the distinct rows of features, in an order that depends only on their values."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_mer.sparse import Features

_HASHED_AT_ONCE = 2**18


def distinct_rows(x: Features) -> tuple[Features, Tensor, Tensor]:
    """The distinct rows, where each first occurs in `x`, and each row's place among them."""
    hashes, place = _row_hashes(x).unique(return_inverse=True)
    rows = torch.arange(len(place), device=place.device)
    first = scatter(rows, place, dim_size=len(hashes), reduce="min")
    return x.index_select(0, first), first, place


def _row_hashes(x: Features) -> Tensor:
    """64 bits a row. Integer sums are exact, so neither order nor layout changes them."""
    if isinstance(x, Tensor):
        columns = _column_hashes(torch.arange(x.size(1), device=x.device))
        blocks = x.split(_HASHED_AT_ONCE // x.size(1) + 1)
        return torch.cat([_value_hashes(block).mul_(columns).sum(1) for block in blocks])
    terms = _value_hashes(x.values).mul_(_column_hashes(x.pattern.col))
    return terms.new_zeros(x.shape[0]).index_add_(0, x.pattern.row, terms)


def _column_hashes(columns: Tensor) -> Tensor:
    return _mixed(columns.long() + 1) | 1


def _value_hashes(values: Tensor) -> Tensor:
    return _mixed((values.double() + 0.0).view(torch.int64))  # The sum turns -0 into 0.


def _mixed(bits: Tensor) -> Tensor:
    """Scrambles in place, and leaves 0 as it is."""
    for factor in (0x3F58476D1CE4E5B9, 0x14D049BB133111EB):
        bits.add_(bits >> 32).mul_(factor)
    return bits.add_(bits >> 32)
