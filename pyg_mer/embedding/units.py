"""The units of the attributes and of the edge weights, which a fit measures and then removes.

A column is a word or a measurement. A node's words count only in proportion to each other, so that
a long text is like a short one. A measurement is standardised, and keeps its size.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import (
    column_sums,
    divide_rows,
    entries,
    is_bag,
    map_entries,
    row_norms,
    scale_columns,
    wide_enough,
    with_full_columns,
)
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.word_units import word_weights
from pyg_mer.sparse import Features, inverse_power

ATTRIBUTES = ("auto", "words", "measured", "raw")
# In a bag of words, a column that is non-zero on this share of the nodes is a measurement.
MEASURED_SHARE = 0.9


class Census(NamedTuple):
    """What one pass over the graphs tells."""

    num_nodes: int
    edge_unit: Tensor  # the mean weight of an edge
    frequency: Tensor  # of non-zero entries in each column

    @classmethod
    def take(cls, graphs: Passes[InputGraph]) -> Self:
        def count(graph: InputGraph) -> Tensor:
            weights = graph.given_adjacency.values
            totals = weights.new_tensor([graph.num_nodes, len(weights)], dtype=torch.float64)
            volume = weights.sum(0, keepdim=True, dtype=torch.float64)
            return torch.cat([totals, volume, graph.frequency])

        sums = graphs.sum(count, 3 + graphs.width)
        nodes, edges, volume = sums[:3]
        if nodes == 0:
            raise ValueError("The graph has no nodes. Fit on at least one.")
        edge_unit = (volume / edges).where(edges > 0, 1)
        return cls(int(nodes), edge_unit, sums[3:])

    def words(self, attributes: str) -> Tensor:
        """Which columns are words."""
        nonzeros = float(self.frequency.sum())
        if attributes == "auto" and is_bag(self.num_nodes, len(self.frequency), nonzeros):
            return self.frequency < MEASURED_SHARE * self.num_nodes
        return torch.full_like(self.frequency, attributes == "words", dtype=torch.bool)


class ColumnUnits(NamedTuple):
    """Maps an entry to `(entry - offset) * column_weight`, and then normalises the words."""

    column_weight: Tensor
    offset: Tensor
    is_word: Tensor
    is_damped: Tensor  # whether the words then count by their square roots

    @classmethod
    def all_words(cls, column_weight: Tensor) -> Self:
        is_word = torch.ones_like(column_weight, dtype=torch.bool)
        return cls(column_weight, torch.zeros_like(column_weight), is_word, is_word.new_zeros(()))

    @classmethod
    def measure(
        cls, graphs: Passes[InputGraph], census: Census, attributes: str, order: int
    ) -> Self:
        """A measurement gets the size of one of a node's words, whose norm of this order is 1."""
        is_word, frequency, nodes = census.words(attributes), census.frequency, census.num_nodes
        weight, offset = torch.ones_like(frequency), torch.zeros_like(frequency)
        if attributes == "auto":
            weight = word_weights(graphs, frequency * is_word)
        if attributes == "raw" or is_word.all():
            return cls(weight, offset, is_word, is_word.new_zeros(()))
        mean, spread = _moments(graphs, census)
        # A constant column may still vary by the rounding of its entries.
        rounding = max(torch.finfo(graphs.dtype).eps / 2, 1e-15)
        varies = ~is_word & (spread > rounding * mean.abs())
        peers = frequency[is_word].sum() / nodes if is_word.any() else varies.sum()
        scale = inverse_power(spread * varies) / max(float(peers), 1) ** (1 / order)
        return cls(weight.where(is_word, scale), mean * varies, is_word, is_word.new_zeros(()))

    def apply(self, x: Features, order: int, sets: bool = False) -> tuple[Features, Tensor]:
        """`x` without its units, and the norm that each node's words had.

        With `sets`, only the sign of a word's entry counts.
        """
        scaled, norms = self._scaled(wide_enough(x, self.column_weight), order, sets)
        return map_entries(scaled, lambda values: values.to(x.dtype)), norms

    def _scaled(self, x: Features, order: int, sets: bool) -> tuple[Features, Tensor]:
        mixed = not self.is_word.all()
        x = with_full_columns(x, self.offset != 0) if mixed else x
        if not self.is_word.any():
            return self._measurements(x), entries(x).new_zeros(x.shape[0])
        if sets:
            words = scale_columns(map_entries(x, torch.sign), self.is_word)
        else:
            words = scale_columns(x, self.column_weight * self.is_word)
        if self.is_damped:
            words = map_entries(words, lambda values: values.abs().sqrt_().copysign_(values))
        norms = row_norms(words, order)
        words = divide_rows(words, norms)
        if mixed:
            entries(words).add_(entries(self._measurements(x)))
        return words, norms

    def _measurements(self, x: Features) -> Features:
        by_column = self.offset.to(x.dtype), (self.column_weight * ~self.is_word).to(x.dtype)
        return map_entries(x, lambda values, mean, weight: (values - mean).mul_(weight), *by_column)


def _moments(graphs: Passes[InputGraph], census: Census) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, to the last digits even under a large offset."""

    def deviations(values: Tensor, mean: Tensor) -> Tensor:
        return (values - mean).mul_(values != 0)

    def squares(values: Tensor, mean: Tensor) -> Tensor:
        return deviations(values, mean).square_()

    def both(graph: InputGraph) -> Tensor:
        return torch.stack([column_sums(graph.x, each, rough) for each in (deviations, squares)])

    nodes, width = census.num_nodes, graphs.width
    rough = graphs.sum(lambda graph: column_sums(graph.x), width) / nodes
    of_zeros = (nodes - census.frequency) * torch.stack([-rough, rough.square()])
    error, square = (graphs.sum(both, 2, width) + of_zeros) / nodes
    return rough + error, (square - error.square()).relu().sqrt()
