"""Measures the units of the attributes, and weighs the kinds of column against each other."""

import torch
from torch import Tensor

from pyg_mer.embedding.census import Census, word_shares
from pyg_mer.embedding.gaps import distinct_gaps
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.measurements import Scales, from_median
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.units import ColumnUnits
from pyg_mer.embedding.word_units import WordUnits
from pyg_mer.sparse import inverse_power

# A column that is non-zero on this share of the nodes is centred, though that fills it.
FULL_SHARE = 0.9
# What it counts, in standard deviations of a measurement, that its value is missing, that a node
# has a category, and that the logarithm of the total of its words is larger by 1.
GAP_WEIGHT, CATEGORY_WEIGHT, TOTAL_WEIGHT = 0.5, 2.0, 0.5
# Beside words, a column that is often 0 may itself be a common word, and a few of those would drown
# the rest if they were standardised. So its standard deviation is only this many typical words'.
SPARSE_WEIGHT = 2.0
# The discount ends as this power of the column's share of non-zeros, when it is nearly full.
STEEPNESS = 12
# Among more words a node than this, their total must not shrink any further.
MOST_PEERS = 64
# A column for gaps is dense, so only this many of the commonest among the words get one.
MOST_WORD_FLAGS = 32


def fit_units(
    graphs: Passes[InputGraph], census: Census, attributes: str, order: int
) -> tuple[ColumnUnits, WordUnits | None]:
    """A measurement gets the size of one of a node's words, whose norm of this order is 1."""
    frequency, density = census.frequency, census.density
    share = (census.is_number & (attributes == "words")).double()
    if attributes == "auto":
        share = word_shares(graphs, census)
    units, words = ColumnUnits.plain(torch.ones_like(frequency), share > 0), None
    if attributes == "raw":
        return units, None
    if attributes == "auto" and units.is_word.any():
        words = WordUnits.measure(graphs, frequency * units.is_word)
        units = units._replace(
            column_weight=words.weight, word_unit=words.weight.clone(), total_trend=words.trend
        )
    is_measured = census.is_number & (share < 1) & (frequency > 0)
    scales = Scales.measure(graphs, is_measured, census.known, census.num_nodes)

    # The peers of a measurement are a node's words, or without a bag the other columns.
    bag = float(share.max()) if share.any() else 0.0
    columns = int(scales.inverse_scale.count_nonzero())
    columns += 0 if graphs.schema is None else len(graphs.schema.categories)
    words_a_node = float(density @ share) / (bag or 1)
    peers = max(words_a_node, 1) ** bag * max(columns, 1) ** (1 - bag)
    size = peers ** (-1 / order)
    weight, offset = _standardising(census, scales, is_measured, share, bag * (words is not None))
    weight *= size

    total = [] if words is None else [TOTAL_WEIGHT * bag * min(peers, MOST_PEERS) ** (-1 / order)]
    flagged, flag_weights = _gap_columns(graphs, census, share, order)
    return units._replace(
        word_share=share,
        measured_weight=weight,
        offset=offset,
        median=scales.median,
        inverse_scale=scales.inverse_scale,
        limit=scales.limit,
        flagged=flagged,
        added_weight=torch.cat([weight.new_tensor(total), size * flag_weights]),
    ), words


def _standardising(
    census: Census, scales: Scales, is_measured: Tensor, word_share: Tensor, bag: float
) -> tuple[Tensor, Tensor]:
    """Each measurement's and category's weight and offset. `bag` is how far there are words."""
    # Among a million hashed words, arithmetic on every column would take most of a fit.
    places = (is_measured | ~census.is_number).nonzero()[:, 0]
    is_number, density, offset = census.is_number[places], census.density, scales.mean
    weight = inverse_power(scales.deviation[places]).where(is_number, CATEGORY_WEIGHT)
    if bag:
        typical = density.square() @ word_share / (density @ word_share)
        least = (SPARSE_WEIGHT * typical.sqrt()).clamp(max=1)
        weight *= (least + (1 - least) * density[places] ** STEEPNESS).where(is_number, 1) ** bag
        # Among words, a column that is often 0 stays sparse.
        sparse = places[density[places] < FULL_SHARE]
        offset[sparse] = from_median(offset[sparse] * 0, *(each[sparse] for each in scales[:3]))
    weight *= 1 - word_share[places]
    return torch.zeros_like(word_share).index_put_((places,), weight), offset


def _gap_columns(
    graphs: Passes[InputGraph], census: Census, word_share: Tensor, order: int
) -> tuple[Tensor, Tensor]:
    """The columns whose gaps get a column, and what each of those counts."""
    places = (census.known < census.num_nodes).nonzero()[:, 0]
    places = places[census.known[places] > 0]
    flagged, words = places[word_share[places] < 0.5], places[word_share[places] >= 0.5]
    weights = word_share.new_full(flagged.shape, GAP_WEIGHT)
    if len(words):
        gaps = torch.zeros_like(word_share)
        gaps[words] = census.num_nodes - census.known[words]
        chosen = distinct_gaps(graphs, gaps)[:MOST_WORD_FLAGS]
        # Together they count as one word, or scattered gaps would drown the words.
        crowd = max(float(gaps[chosen].sum()) / census.num_nodes, 1) ** (1 / order)
        weights = torch.cat([weights, gaps.new_full(chosen.shape, 1 / crowd)])
        flagged = torch.cat([flagged, chosen])
    return flagged, weights
