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
# An amount is a measurement, such as a price, if it is one of few. That is judged by its number
# of entries over that of all amounts but the 16 commonest, which is small among counts of words.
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
    # Most of a million hashed columns are empty, and take the share of the others.
    used = (census.is_number & (census.frequency > 0)).nonzero()[:, 0]
    frequency, shares = census.frequency[used], torch.zeros_like(census.frequency)
    sparse = _ramp(1 - frequency / census.known[used], *SPARSE)
    size = max(FULL_BAG, float((1 - sparse).sum()))
    if (bag := _ramp(sparse.sum(), size / 2, size)) == 0:
        return shares
    needed = torch.zeros_like(census.is_number).index_put_((used,), sparse > 0)
    above = frequency - _count_least(graphs, needed, used)
    varied = sparse * _ramp(above / (frequency - 1).clamp(min=1), *VARIED)
    values = varied * frequency
    lead = values / (values.sum() - values.topk(FULL_BAG // 2).values.sum()).clamp(min=1)
    found = bag * sparse * (1 - varied * _ramp(lead, *OUTSTANDING))
    return shares.masked_fill_(census.is_number, found.max()).index_put_((used,), found)


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)


def _count_least(graphs: Passes[InputGraph], needed: Tensor, columns: Tensor) -> Tensor:
    """How many entries of these columns equal their least in size, which is seldom a wild one."""
    least = torch.full(columns.shape, torch.inf, dtype=torch.float64, device=graphs.device)
    count = torch.zeros_like(least)
    for graph in graphs:
        x = graph.nonzeros(needed)
        own = column_minima(x)
        found = column_sums(x, lambda values, own: values.abs() == own, own)[columns]
        before, least = least, least.minimum(own[columns])
        count = count * (before == least) + found * (own[columns] == least)
    return graphs.over_ranks(count * (least == graphs.over_ranks(least.clone(), "MIN")))
