"""How the low-rank embedding weighs the columns of the attributes."""

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_sums
from pyg_mer.embedding.census import Census
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.unit_fit import FULL_SHARE, fit_units
from pyg_mer.embedding.units import ColumnUnits

# The share of whole numbers from which words are taken to be counts.
COUNTED_SHARE = 0.9
# Counts stay below this. An amount with a heavy tail, such as a price, would drown the words.
MAX_LOG_SPREAD = 1.0


def weighted_units(
    graphs: Passes[InputGraph], census: Census, attributes: str, idf: bool | None
) -> ColumnUnits:
    """The units of the columns, with more weight on the words that tell more."""
    units, words = fit_units(graphs, census, attributes, order=2)
    if idf is None:
        # "auto" removes each word's unit, and with it any such weight that it came with.
        idf = attributes == "auto" or (attributes == "words" and _are_counts(graphs, census))
    factor = torch.ones_like(census.frequency)
    if idf:  # The 1 keeps a word that every node has from vanishing.
        factor = (1 + census.known / census.frequency.clamp(min=1)).log()
    if words is not None:
        # Words that a text repeats tell its topic, and their entries vary.
        factor = factor * words.spread.clamp(max=MAX_LOG_SPREAD).exp()
        # The root keeps a few large entries from deciding a row, and must not shrink the factor.
        factor = factor.square()
        units = units._replace(is_damped=~units.is_damped)
    return units._replace(column_weight=units.column_weight * factor)


def centered_units(graphs: Passes[InputGraph], census: Census, units: ColumnUnits) -> ColumnUnits:
    """Centres full columns entry by entry: after a product, a large offset has cost its digits."""
    sums = graphs.sum(lambda graph: column_sums(graph.x, torch.nan_to_num), graphs.width)
    is_full = census.frequency >= FULL_SHARE * census.known
    return units._replace(offset=sums / census.known.clamp(min=1) * is_full)


def _are_counts(graphs: Passes[InputGraph], census: Census) -> bool:
    """Counts are whole multiples of the least in their row, even after `NormalizeFeatures`."""

    def whole_multiples(graph: InputGraph) -> Tensor:
        x = graph.nonzeros(census.is_number)
        sizes = x.values.abs()
        sizes.masked_fill_(sizes == 0, torch.inf)
        least = torch.segment_reduce(sizes, "min", offsets=x.pattern.by_row.ptr, unsafe=True)
        ratios = x.with_values(sizes).scaled(rows=1 / least).values
        return (ratios.add_(1e-3).frac_() < 2e-3).count_nonzero()

    total = float(census.frequency.sum())
    return total > 0 and float(graphs.sum(whole_multiples)) >= COUNTED_SHARE * total
