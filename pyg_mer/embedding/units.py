"""The units of the attributes and of the edge weights, which a fit measures and then removes.

A column is a word, a measurement or an indicator. A node's words count in proportion to each other,
so that a long text is like a short one, and their total is one more measurement. A measurement is
compressed far from its median and standardised. An indicator, for a table's category, is 0 or 1.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import (
    column_sums,
    dense_columns,
    divide_rows,
    entries,
    in_dtype,
    is_bag,
    map_entries,
    row_norms,
    scale_columns,
    wide_enough,
    with_columns_appended,
    with_full_columns,
)
from pyg_mer.embedding.gaps import distinct_gaps, fill_gaps
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.measurements import Scales, compressed, from_median
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.word_units import Logarithms, WordUnits
from pyg_mer.sparse import Features, SparseMatrix, inverse_power

ATTRIBUTES = ("auto", "words", "measured", "raw")
# In a bag of words, a column that is non-zero on this share of the nodes is a measurement.
MEASURED_SHARE = 0.9
# What it counts, in standard deviations of a measurement, that its value is missing, that a node
# has a category, and that the logarithm of the total of its words is larger by 1.
GAP_WEIGHT, CATEGORY_WEIGHT, TOTAL_WEIGHT = 0.5, 2.0, 0.5
# Among more words a node than this, their total must not shrink any further.
MOST_PEERS = 64
# A column for gaps is dense, so only this many of the commonest among the words get one.
MOST_WORD_FLAGS = 32


class Census(NamedTuple):
    """What one pass over the graphs tells."""

    num_nodes: int
    edge_unit: Tensor  # the mean weight of an edge
    frequency: Tensor  # of non-zero entries in each column
    known: Tensor  # how many of each column's values are not NaN
    is_number: Tensor  # The other columns are a table's indicators.
    may_be_word: Tensor  # In a table, only the flags may.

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
        may_be_word = is_number.clone()
        if graphs.schema is not None:
            flags = set(graphs.schema.flags)
            may_be_word[:numbers] = torch.tensor([name in flags for name in graphs.schema.numbers])
        return cls(int(nodes), edge_unit, frequency, nodes - gaps, is_number, may_be_word)

    def words(self, attributes: str) -> Tensor:
        """Which columns are words."""
        nonzeros, known = self.frequency[self.may_be_word], self.known[self.may_be_word]
        if attributes == "auto" and is_bag(len(known), float(nonzeros.sum()), float(known.sum())):
            return self.may_be_word & (self.frequency < MEASURED_SHARE * self.known.clamp(min=1))
        return self.is_number & (attributes == "words")


class ColumnUnits(NamedTuple):
    """Maps an entry to `(entry - offset) * column_weight`, and then normalises the words.

    Where `inverse_scale` is not 0, a measurement is compressed first and a wild word is tamed.
    Columns for the total of the words and for gaps follow those of `x`.
    """

    column_weight: Tensor
    offset: Tensor
    is_word: Tensor
    is_damped: Tensor  # whether the words then count by their square roots
    median: Tensor
    inverse_scale: Tensor
    limit: Tensor
    log_total: Tensor  # the typical logarithm of the total, or empty if that gets no column
    flagged: Tensor  # the columns whose gaps get a column
    added_weight: Tensor  # of each column that follows those of `x`

    @classmethod
    def plain(cls, column_weight: Tensor, is_word: Tensor | bool = True) -> Self:
        """Units that do nothing but weight the columns and normalise the words."""
        zeros = torch.zeros_like(column_weight, dtype=torch.float64)
        is_word, none = zeros.bool() | is_word, zeros.new_zeros(0)
        first = column_weight, zeros, is_word, is_word.new_zeros(())
        scales = zeros.clone(), zeros.clone(), zeros.clone()
        return cls(*first, *scales, none, none.long(), none.clone())

    @classmethod
    def measure(
        cls, graphs: Passes[InputGraph], census: Census, attributes: str, order: int
    ) -> tuple[Self, WordUnits | None]:
        """A measurement gets the size of one of a node's words, whose norm of this order is 1."""
        is_word, frequency, nodes = census.words(attributes), census.frequency, census.num_nodes
        units, words = cls.plain(torch.ones_like(frequency), is_word), None
        if attributes == "raw":
            return units, None
        is_measured = census.is_number & ~is_word
        scales = Scales.measure(graphs, is_measured & (frequency > 0), census.known, nodes)
        median, inverse_scale, limit, offset, deviation = scales
        peers = (frequency / census.known.clamp(min=1))[is_word].sum()
        if not is_word.any():
            peers = inverse_scale.count_nonzero()
            peers += 0 if graphs.schema is None else len(graphs.schema.categories)
        size, log_total = max(float(peers), 1) ** (-1 / order), units.log_total
        weight = size * inverse_power(deviation).where(census.is_number, CATEGORY_WEIGHT)
        if attributes != "auto":
            weight += is_word
        elif frequency[is_word].any():
            words = WordUnits.measure(graphs, frequency * is_word)
            weight, inverse_scale = weight + words.weight, inverse_scale + words.weight
            log_total = words.log_total
        has_gaps = (census.known > 0) & (census.known < nodes)
        flagged = (is_measured & has_gaps).nonzero()[:, 0]
        total_size = max(size, MOST_PEERS ** (-1 / order))
        added = [TOTAL_WEIGHT * total_size] * len(log_total) + [GAP_WEIGHT * size] * len(flagged)
        if (is_word & has_gaps).any():
            gaps = (nodes - census.known) * (is_word & has_gaps)
            chosen = distinct_gaps(graphs, gaps)[:MOST_WORD_FLAGS]
            # Together they weigh no more than one, or scattered gaps would drown the words.
            crowd = max(float(gaps[chosen].sum()) / nodes, 1) ** (1 / order)
            added += [GAP_WEIGHT * size / crowd] * len(chosen)
            flagged = torch.cat([flagged, chosen])
        found = median, inverse_scale, limit, log_total, flagged, weight.new_tensor(added)
        return cls(weight, offset, is_word, units.is_damped, *found), words

    @property
    def is_full(self) -> Tensor:
        """The columns whose zeros do not stay zero."""
        return (self.offset != 0) | (self.median != 0)

    def used_columns(self, frequency: Tensor) -> Tensor:
        """Which columns of the result have entries, if those of `x` have this many."""
        return torch.cat([frequency > 0, self.added_weight > 0])

    def apply(self, graph: InputGraph, order: int, sets: bool = False) -> tuple[Features, Tensor]:
        """The attributes without their units or gaps, and the norm that each node's words had.

        With `sets`, only the sign of a word's entry counts.
        """
        is_tamed = len(self.log_total) > 0  # That works on the entries of a sparse matrix.
        x = graph.as_sparse if is_tamed else graph.x
        x = with_full_columns(x, self.is_full, may_be_dense=not is_tamed)
        x = wide_enough(x, torch.maximum(self.column_weight, self.inverse_scale))
        is_gap = entries(x).isnan() if graph.has_gaps else None
        known = x if is_gap is None else map_entries(x, torch.nan_to_num)
        added = [dense_columns(graph.x, self.flagged).isnan().to(graph.dtype)]
        if self.is_word.any():
            scaled, norms, log_totals = self._words(known, order, sets)
            if not self.is_word.all():
                entries(scaled).add_(entries(self._measurements(known, known.dtype)))
            scaled = in_dtype(scaled, graph.dtype)
            if log_totals is not None:
                # A logarithm has no unit, so totals that hardly vary are not scaled up.
                total = compressed(log_totals - self.log_total).nan_to_num_()
                added.insert(0, total.to(graph.dtype)[:, None])
        else:
            scaled, norms = self._measurements(known, graph.dtype), entries(x).new_zeros(x.shape[0])
        if is_gap is not None:
            adjacency = graph.relative_adjacency(graph.dtype)
            fill_gaps(scaled, is_gap, adjacency)
            if self.is_word.any():  # A node that takes its neighbours' words takes their number.
                has_gaps = row_norms(map_entries(x, lambda values: values.isnan().float()), 1) > 0
                was_empty = has_gaps & (norms == 0)
                fill_gaps(norms[:, None], was_empty[:, None], in_dtype(adjacency, norms.dtype))
        columns = torch.cat(added, 1).mul_(self.added_weight.to(graph.dtype))
        return with_columns_appended(scaled, columns), norms

    def _words(self, x: Features, order: int, sets: bool) -> tuple[Features, Tensor, Tensor | None]:
        log_totals = None
        if len(self.log_total):
            assert isinstance(x, SparseMatrix)
            logarithms = Logarithms(x, self.inverse_scale * self.is_word, robust=True)
            x, log_totals = x.with_values(logarithms.tamed(x.values)), logarithms.log_totals()
        if sets:
            words = scale_columns(map_entries(x, torch.sign), self.is_word)
        else:
            words = scale_columns(x, self.column_weight * self.is_word)
        if self.is_damped:
            words = map_entries(words, lambda values: values.abs().sqrt_().copysign_(values))
        norms = row_norms(words, order)
        return divide_rows(words, norms), norms, log_totals

    def _measurements(self, x: Features, dtype: torch.dtype) -> Features:
        weight = self.column_weight * ~self.is_word
        is_linear = (self.inverse_scale == 0) & (weight != 0)
        any_linear, any_compressed = is_linear.any(), (~is_linear & (weight != 0)).any()

        def scaled(values: Tensor, *by_column: Tensor) -> Tensor:
            median, inverse, limit, offset, weight = by_column
            if any_compressed:
                near = from_median(values, median, inverse, limit)
                values = near.where(inverse != 0, values) if any_linear else near
            return (values - offset).mul_(weight).to(dtype)

        by_column = self.median, self.inverse_scale, self.limit, self.offset, weight
        return map_entries(x, scaled, *(each.to(x.dtype) for each in by_column))
