"""Sums over the parts of a partition of the nodes, such as the connected components."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from pyg_mer.sparse import SparseMatrix

# Gives the rows of `[parts, ...]` that belong to some nodes or new points.
Spread = Callable[[Tensor], Tensor]


class Parts:
    """`index` names each node's part, out of `count`."""

    def __init__(self, count: int, index: Tensor) -> None:
        self.count, self.index = count, index

    @cached_property
    def _members(self) -> SparseMatrix:
        nodes = torch.arange(len(self.index), device=self.index.device)
        ones = torch.ones_like(nodes, dtype=torch.float64)
        return SparseMatrix.from_entries(self.index, nodes, ones, (self.count, len(nodes)))

    @cached_property
    def sizes(self) -> Tensor:
        return self.sum(torch.ones_like(self.index, dtype=torch.float64))

    def sum(self, values: Tensor) -> Tensor:
        """`[parts, ...]` from `[nodes, ...]`."""
        if self.count == 1:
            return values.sum(0, keepdim=True)
        # A running sum over a million nodes would keep few digits in float32.
        return (self._members @ values.double()).to(values.dtype)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.sizes.to(values.dtype).view(-1, *[1] * (values.dim() - 1))

    def spread(self, values: Tensor) -> Tensor:
        """Each node's row of `[parts, ...]`, or a single row that broadcasts."""
        return values if self.count == 1 else values.index_select(0, self.index)
