"""What a fit counts in the columns of the attributes, and how far each of them is a word."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_minima, column_sums
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes

# Between the two values of each pair, a property grows from 0 to 1, so that nothing jumps.
# A column is sparse by the share of its known values that are 0,
SPARSE = 0.25, 0.5
# and is an amount, not a flag, by the share of its other values that exceed the least of them.
VARIED = 0.5, 0.75
# Sparse columns make a bag of words if they are this many, and no fewer than the other columns.
FULL_BAG = 32


class Census(NamedTuple):
    """What one pass over the graphs tells."""

    num_nodes: int
    edge_unit: Tensor  # the mean weight of an edge
    frequency: Tensor  # of non-zero entries in each column
    known: Tensor  # how many of each column's values are not NaN
    is_number: Tensor  # The other columns are a table's indicators.

    @classmethod
    def take(cls, graphs: Passes[InputGraph]) -> Self:
        def count(graph: InputGraph) -> Tensor:
            weights = graph.given_adjacency.values
            totals = weights.new_tensor([graph.num_nodes, len(weights)], dtype=torch.float64)
            volume = column_sums(weights[:, None])
            return torch.cat([totals, volume, graph.frequency, graph.gap_counts])

        sums = graphs.sum(count, 3 + 2 * graphs.width)
        nodes, edges, volume = sums[:3]
        if nodes == 0:
            raise ValueError("The graph has no nodes. Fit on at least one.")
        edge_unit, (frequency, gaps) = (volume / edges).where(edges > 0, 1), sums[3:].view(2, -1)
        numbers = graphs.width if graphs.schema is None else len(graphs.schema.numbers)
        is_number = torch.arange(graphs.width, device=graphs.device) < numbers
        return cls(int(nodes), edge_unit, frequency, nodes - gaps, is_number)

    @property
    def density(self) -> Tensor:
        """The share of each column's known values that are not 0."""
        return self.frequency / self.known.clamp(min=1)


def word_shares(graphs: Passes[InputGraph], census: Census) -> Tensor:
    """From 0 for a measurement to 1 for a word: a sparse column among many of its kind.

    Many amounts are counts or purchases, which compare within a row. A few beside many flags are
    such things as an age or a price.
    """
    sparse = _ramp(1 - census.density, *SPARSE) * census.is_number
    others = float(census.is_number.count_nonzero() - sparse.sum())

    def bag(columns: Tensor, size: float) -> Tensor:
        return _ramp(columns.sum(), size / 2, size)

    shares = sparse * bag(sparse, max(FULL_BAG, others))
    if not shares.any():
        return shares
    amounts = sparse * _ramp(_above_least(graphs) / (census.frequency - 1).clamp(min=1), *VARIED)
    return shares * (1 - amounts * (1 - bag(amounts, FULL_BAG)))


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)


def _above_least(graphs: Passes[InputGraph]) -> Tensor:
    """How many entries of each column exceed its least in size. Wild values are not the least."""
    least = torch.full((graphs.width,), torch.inf, dtype=torch.float64, device=graphs.device)
    for graph in graphs.items():
        least = least.minimum(column_minima(graph.nonzeros))
    least = graphs.over_ranks(least, "MIN")

    def count(graph: InputGraph) -> Tensor:
        x = graph.nonzeros
        return column_sums(x, lambda values, least: values.abs() > least, least.to(x.dtype))

    return graphs.sum(count, graphs.width)
