"""The units of the attributes and of the edge weights, which a fit measures and then removes.

A node's words count in proportion to each other, so that a long text is like a short one, and their
total is one more measurement. A measurement is compressed far from its median and standardised. A
column may be partly both. An indicator, for a table's category, is 0 or 1.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import (
    dense_columns,
    divide_rows,
    entries,
    in_dtype,
    map_entries,
    row_norms,
    scale_columns,
    wide_enough,
    with_columns_appended,
    with_full_columns,
)
from pyg_mer.embedding.census import Census, word_shares
from pyg_mer.embedding.gaps import count_gaps, distinct_gaps, fill_gaps
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.measurements import Scales, compressed, from_median
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.word_units import Logarithms, WordUnits
from pyg_mer.sparse import Features, SparseMatrix, inverse_power

ATTRIBUTES = ("auto", "words", "measured", "raw")
# A column that is non-zero on this share of the nodes is centred, though that fills it.
FULL_SHARE = 0.9
# What it counts, in standard deviations of a measurement, that its value is missing, that a node
# has a category, and that the logarithm of the total of its words is larger by 1.
GAP_WEIGHT, CATEGORY_WEIGHT, TOTAL_WEIGHT = 0.5, 2.0, 0.5
# Among more words a node than this, their total must not shrink any further.
MOST_PEERS = 64
# A column for gaps is dense, so only this many of the commonest among the words get one.
MOST_WORD_FLAGS = 32


class ColumnUnits(NamedTuple):
    """Reads a column as a word, as a measurement, or as the sum of a part of each.

    A word is multiplied by `column_weight`, and a node's words are then normalised. A measurement
    becomes `(entry - offset) * measured_weight`, and is compressed first if its `inverse_scale` is
    not 0. Columns for the total of the words and for gaps follow those of `x`.
    """

    column_weight: Tensor
    is_word: Tensor
    word_share: Tensor  # what each normalised word is multiplied by
    word_unit: Tensor  # one over each word's typical entry, by which wild ones are told
    is_damped: Tensor  # whether the words count by their square roots
    measured_weight: Tensor
    offset: Tensor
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
        words = column_weight, is_word, is_word.double(), zeros, is_word.new_zeros(())
        scales = zeros.clone(), zeros.clone(), zeros.clone(), zeros.clone()
        return cls(*words, column_weight * ~is_word, *scales, none, none.long(), none.clone())

    @classmethod
    def measure(
        cls, graphs: Passes[InputGraph], census: Census, attributes: str, order: int
    ) -> tuple[Self, WordUnits | None]:
        """A measurement gets the size of one of a node's words, whose norm of this order is 1."""
        frequency, nodes = census.frequency, census.num_nodes
        share = (census.is_number & (attributes == "words")).double()
        if attributes == "auto":
            share = word_shares(graphs, census)
        units, words = cls.plain(torch.ones_like(frequency), share > 0), None
        if attributes == "raw":
            return units, None
        is_measured = census.is_number & (share < 1) & (frequency > 0)
        scales = Scales.measure(graphs, is_measured, census.known, nodes)
        # The peers of a measurement are a node's words, or without a bag the other columns.
        bag = float(share.max()) if share.any() else 0.0
        columns = int(scales.inverse_scale.count_nonzero())
        columns += 0 if graphs.schema is None else len(graphs.schema.categories)
        words_a_node = float(census.density @ share) / (bag or 1)
        peers = max(words_a_node, 1) ** bag * max(columns, 1) ** (1 - bag)
        size, offset = peers ** (-1 / order), scales.mean
        # Standardised, the values of a rare column would drown the words of their nodes.
        rarity = (census.density * CATEGORY_WEIGHT**2).clamp(max=1) ** (bag / 2)
        weight = (rarity * inverse_power(scales.deviation)).where(census.is_number, CATEGORY_WEIGHT)
        if bag:  # Among words, a column that is often 0 stays sparse.
            at_zero = from_median(torch.zeros_like(offset), *scales[:3])
            offset = offset.where(census.density >= FULL_SHARE, at_zero)
        if attributes == "auto":
            units = units._replace(column_weight=torch.zeros_like(frequency))
            if frequency[units.is_word].any():
                words = WordUnits.measure(graphs, frequency * units.is_word)
                units = units._replace(
                    column_weight=words.weight,
                    word_unit=words.weight.clone(),
                    log_total=words.log_total,
                )
        total = TOTAL_WEIGHT * bag * min(peers, MOST_PEERS) ** (-1 / order)
        flagged, flag_weights = _gap_columns(graphs, census, share, order)
        return units._replace(
            word_share=share,
            measured_weight=size * weight * (1 - share),
            offset=offset,
            median=scales.median,
            inverse_scale=scales.inverse_scale,
            limit=scales.limit,
            flagged=flagged,
            added_weight=torch.cat([torch.full_like(units.log_total, total), size * flag_weights]),
        ), words

    @property
    def is_full(self) -> Tensor:
        """The columns whose zeros do not stay zero."""
        zeros = torch.zeros_like(self.offset)
        return self.offset != from_median(zeros, self.median, self.inverse_scale, self.limit)

    def used_columns(self, frequency: Tensor) -> Tensor:
        """Which columns of the result have entries, if those of `x` have this many."""
        return torch.cat([frequency > 0, self.added_weight > 0])

    def apply(
        self, graph: InputGraph, order: int, sets: bool = False, cells: bool = True
    ) -> tuple[Features, Tensor]:
        """The attributes without their units or gaps, and the norm that each node's words had.

        With `sets`, only the sign of a word's entry counts. Without `cells`, only rows that are
        wholly unknown are filled, and other gaps become 0.
        """
        is_tamed = len(self.log_total) > 0  # That works on the entries of a sparse matrix.
        x = graph.as_sparse if is_tamed else graph.x
        x = with_full_columns(x, self.is_full, may_be_dense=not is_tamed)
        for factors in self.column_weight, self.measured_weight, self.inverse_scale:
            x = wide_enough(x, factors)
        is_gap = entries(x).isnan() if graph.has_gaps else None
        known = x if is_gap is None else map_entries(x, torch.nan_to_num)
        added = [dense_columns(graph.x, self.flagged).isnan().to(graph.dtype)]
        if self.is_word.any():
            scaled, norms, log_totals = self._words(known, order, sets)
            if self.measured_weight.any():
                self._add_measurements(known, entries(scaled))
            scaled = in_dtype(scaled, graph.dtype)
            if log_totals is not None:
                # A logarithm has no unit, so totals that hardly vary are not scaled up.
                total = compressed(log_totals - self.log_total).nan_to_num_()
                added.insert(0, total.to(graph.dtype)[:, None])
        else:
            scaled, norms = self._measurements(known, graph.dtype), entries(x).new_zeros(x.shape[0])
        if is_gap is not None:
            adjacency = graph.relative_adjacency(graph.dtype)
            is_filled = count_gaps(x) >= (1 if cells else x.shape[1])
            entries(scaled).masked_fill_(is_gap, 0)
            is_gap &= is_filled[:, None] if isinstance(x, Tensor) else is_filled[x.pattern.row]
            fill_gaps(scaled, is_gap, adjacency)
            if self.is_word.any():  # A node that takes its neighbours' words takes their number.
                was_empty = is_filled & (norms == 0)
                fill_gaps(norms[:, None], was_empty[:, None], in_dtype(adjacency, norms.dtype))
        columns = torch.cat(added, 1).mul_(self.added_weight.to(graph.dtype))
        return with_columns_appended(scaled, columns), norms

    def _words(self, x: Features, order: int, sets: bool) -> tuple[Features, Tensor, Tensor | None]:
        log_totals = None
        if len(self.log_total):
            assert isinstance(x, SparseMatrix)
            logarithms = Logarithms(x, self.word_unit, robust=True)
            x, log_totals = x.with_values(logarithms.tamed(x.values)), logarithms.log_totals()
        if sets:
            words = scale_columns(map_entries(x, torch.sign), self.is_word)
        else:
            words = scale_columns(x, self.column_weight * self.is_word)
        if self.is_damped:
            words = map_entries(words, lambda values: values.abs().sqrt_().copysign_(values))
        norms = row_norms(words, order)
        words = divide_rows(words, norms)
        if (self.word_share != self.is_word).any():
            words = scale_columns(words, self.word_share)
        return words, norms, log_totals

    def _add_measurements(self, x: Features, words: Tensor) -> None:
        """To the entries of the words. Of a sparse matrix it reads only the measured columns."""
        if isinstance(x, Tensor):
            words += entries(self._measurements(x, x.dtype))
            return
        places = (self.measured_weight != 0).index_select(0, x.pattern.col).nonzero()[:, 0]
        columns, values = (each.index_select(0, places) for each in (x.pattern.col, x.values))
        by_column = (each.to(x.dtype).index_select(0, columns) for each in self._by_column)
        words.index_add_(0, places, _measured(values, *by_column))

    def _measurements(self, x: Features, dtype: torch.dtype) -> Features:
        by_column = (each.to(x.dtype) for each in self._by_column)
        return map_entries(x, lambda *given: _measured(*given).to(dtype), *by_column)

    @property
    def _by_column(self) -> tuple[Tensor, ...]:
        return self.median, self.inverse_scale, self.limit, self.offset, self.measured_weight


def _gap_columns(
    graphs: Passes[InputGraph], census: Census, word_share: Tensor, order: int
) -> tuple[Tensor, Tensor]:
    """The columns whose gaps get a column, and what each of those counts."""
    gaps = (census.num_nodes - census.known) * (census.known > 0)
    flagged = (gaps * (word_share < 0.5)).nonzero()[:, 0]
    weights = gaps.new_full(flagged.shape, GAP_WEIGHT)
    if (gaps := gaps * (word_share >= 0.5)).any():
        chosen = distinct_gaps(graphs, gaps)[:MOST_WORD_FLAGS]
        # Together they count as one word, or scattered gaps would drown the words.
        crowd = max(float(gaps[chosen].sum()) / census.num_nodes, 1) ** (1 / order)
        weights = torch.cat([weights, gaps.new_full(chosen.shape, 1 / crowd)])
        flagged = torch.cat([flagged, chosen])
    return flagged, weights


def _measured(
    values: Tensor, median: Tensor, inverse_scale: Tensor, limit: Tensor, offset: Tensor,
    weight: Tensor,
) -> Tensor:  # fmt: skip
    is_linear = inverse_scale == 0
    if not is_linear.all():
        near = from_median(values, median, inverse_scale, limit)
        values = values.where(is_linear, near) if is_linear.any() else near
    return (values - offset).mul_(weight)
