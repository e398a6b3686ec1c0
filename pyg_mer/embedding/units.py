"""The units of the attributes, as a fit stores them, and their removal.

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
    row_blocks,
    row_norms,
    scale_columns,
    wide_enough,
    with_columns_appended,
    with_full_columns,
)
from pyg_mer.embedding.gaps import count_gaps, fill_gaps
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.measurements import from_median
from pyg_mer.embedding.word_units import Logarithms
from pyg_mer.sparse import Features, SparseMatrix

ATTRIBUTES = ("auto", "words", "measured", "raw")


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
    total_trend: Tensor  # as in `WordUnits`, or empty if the total gets no column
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

    @property
    def is_full(self) -> Tensor:
        """The columns whose zeros do not stay zero."""
        is_full = self.offset.bool() | self.median.bool()
        places = is_full.nonzero()[:, 0]
        *scales, offset = (each[places] for each in self._by_column[:4])
        return is_full.index_put_((places,), offset != from_median(offset * 0, *scales))

    def used_columns(self, frequency: Tensor) -> Tensor:
        """Which columns of the result have entries, if those of `x` have this many."""
        return torch.cat([frequency > 0, self.added_weight > 0])

    def apply(
        self, graph: InputGraph, order: int, sets: bool = False, sparingly: bool = False
    ) -> tuple[Features, Tensor]:
        """The attributes without their units or gaps, and the norm that each node's words had.

        With `sets`, only the sign of a word's entry counts. With `sparingly`, a node's gaps are
        filled the less, the fewer it has.
        """
        x = with_full_columns(graph.x, self.is_full)
        known = map_entries(x, torch.nan_to_num) if graph.has_gaps else x
        for factors in self.measured_weight, self.inverse_scale:
            known = wide_enough(known, factors)
        added = [dense_columns(graph.x, self.flagged).isnan().to(graph.dtype)]
        if self.is_word.any():
            needs_entries = len(self.total_trend) > 0 and isinstance(x, Tensor)
            bag = graph.nonzeros(self.is_word) if needs_entries else known
            scaled, norms, totals = self._words(wide_enough(bag, self.column_weight), order, sets)
            scaled = in_dtype(scaled, graph.dtype)
            scaled = scaled.to_dense() if needs_entries else scaled
            if self.measured_weight.any():
                self._add_measurements(known, entries(scaled))
            added[:0] = [each.to(graph.dtype)[:, None] for each in totals]
        else:
            by_column = (each.to(known.dtype) for each in self._by_column)
            scaled = map_entries(known, lambda *each: _measured(*each).to(graph.dtype), *by_column)
            norms = entries(x).new_zeros(x.shape[0])
        if graph.has_gaps:
            self._fill(graph, x, scaled, norms, sparingly)
        columns = torch.cat(added, 1).mul_(self.added_weight.to(graph.dtype))
        return with_columns_appended(scaled, columns), norms

    def _words(self, x: Features, order: int, sets: bool) -> tuple[Features, Tensor, list[Tensor]]:
        totals = []
        if len(self.total_trend):
            assert isinstance(x, SparseMatrix)
            logarithms = Logarithms(x, self.word_unit, robust=True)
            x = x.with_values(logarithms.tamed(x.values))
            totals.append(logarithms.total_column(self.total_trend))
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
        return words, norms, totals

    def _add_measurements(self, x: Features, words: Tensor) -> None:
        """To the entries of the words. It reads only the measured columns."""
        is_measured = self.measured_weight != 0
        if isinstance(x, SparseMatrix):
            places = is_measured.index_select(0, x.pattern.col).nonzero()[:, 0]
            columns, blocks = x.pattern.col.index_select(0, places), [(x.values, words)]
        else:
            columns = places = is_measured.nonzero()[:, 0]
            blocks = list(zip(row_blocks(x), row_blocks(words), strict=True))
        by_column = [each.to(x.dtype).index_select(0, columns) for each in self._by_column]
        for given, out in blocks:
            measured = _measured(given.index_select(-1, places), *by_column)
            out.index_add_(-1, places, measured.to(out.dtype))

    @property
    def _by_column(self) -> tuple[Tensor, ...]:
        return self.median, self.inverse_scale, self.limit, self.offset, self.measured_weight

    def _fill(
        self, graph: InputGraph, x: Features, scaled: Features, norms: Tensor, sparingly: bool
    ) -> None:
        """Overwrites `scaled` where `x` has gaps."""
        adjacency, is_gap = graph.relative_adjacency(graph.dtype), entries(x).isnan()
        fill_gaps(scaled, is_gap, adjacency)
        gaps = count_gaps(x)
        if sparingly:
            kept = (gaps / graph.gap_counts.count_nonzero()).square().to(graph.dtype)
            kept = kept[:, None] if isinstance(x, Tensor) else kept[x.pattern.row]
            entries(scaled).mul_(kept.where(is_gap, 1))
        if self.is_word.any():  # A node that takes its neighbours' words takes their number.
            was_empty = (gaps > 0) & (norms == 0)
            fill_gaps(norms[:, None], was_empty[:, None], in_dtype(adjacency, norms.dtype))


def _measured(
    values: Tensor,
    median: Tensor,
    inverse_scale: Tensor,
    limit: Tensor,
    offset: Tensor,
    weight: Tensor,
) -> Tensor:
    is_linear = inverse_scale == 0
    if not is_linear.all():
        near = from_median(values, median, inverse_scale, limit)
        values = values.where(is_linear, near) if is_linear.any() else near
    return (values - offset).mul_(weight)
