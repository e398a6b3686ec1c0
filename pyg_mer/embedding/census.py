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
# An amount stands out by its entries over those of all amounts together, less the 16 commonest.
OUTSTANDING = 1 / 8, 1 / 2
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
    is_used = census.is_number & (census.frequency > 0)
    size = max(FULL_BAG, float((1 - sparse)[is_used].sum()))
    shares = sparse * _ramp(sparse[is_used].sum(), size / 2, size)
    if not shares.any():
        return shares
    above = _above_least(graphs, sparse > 0)
    varied = sparse * _ramp(above / (census.frequency - 1).clamp(min=1), *VARIED)
    values = varied * census.frequency
    rest = values.sum() - values.topk(FULL_BAG // 2).values.sum()
    lead = values / rest.clamp(min=1)
    shares *= 1 - varied * _ramp(lead, *OUTSTANDING)
    return shares.clamp(max=shares[is_used].max())  # An empty column follows the others.


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)


def _above_least(graphs: Passes[InputGraph], needed: Tensor) -> Tensor:
    """How many entries of each column exceed its least in size. Wild values are not the least."""
    least = torch.full((graphs.width,), torch.inf, dtype=torch.float64, device=graphs.device)
    for graph in graphs.items():
        least = least.minimum(column_minima(graph.nonzeros(needed)))
    least = graphs.over_ranks(least, "MIN")

    def count(graph: InputGraph) -> Tensor:
        x = graph.nonzeros(needed)
        return column_sums(x, lambda values, least: values.abs() > least, least.to(x.dtype))

    return graphs.sum(count, graphs.width)
