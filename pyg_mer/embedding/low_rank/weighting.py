"""How the low-rank embedding weighs the columns of the attributes."""

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import as_sparse, column_sums
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.units import MEASURED_SHARE, Census, ColumnUnits
from pyg_mer.embedding.word_units import Logarithms

# The share of whole numbers from which words are taken to be counts.
COUNTED_SHARE = 0.9
# Counts stay below this. An amount with a heavy tail, such as a price, would drown the words.
MAX_LOG_SPREAD = 1.0


def weighted_units(
    graphs: Passes[InputGraph], census: Census, attributes: str, idf: bool | None
) -> ColumnUnits:
    """The units of the columns, with more weight on the words that tell more."""
    units = ColumnUnits.measure(graphs, census, attributes, order=2)
    if idf is None:
        # "auto" removes each word's unit, and with it any such weight that it came with.
        idf = attributes == "auto" or (attributes == "words" and _are_counts(graphs, census))
    factor = torch.ones_like(census.frequency)
    if idf:  # The 1 keeps a word that every node has from vanishing.
        factor = (1 + census.num_nodes / census.frequency.clamp(min=1)).log()
    if attributes == "auto" and units.is_word.any():
        # The root keeps a few large entries from deciding a row, and must not shrink the factor.
        factor = (factor * _burstiness(graphs, census, units)).square()
        units = units._replace(is_damped=~units.is_damped)
    return units._replace(column_weight=units.column_weight * factor.where(units.is_word, 1))


def _burstiness(graphs: Passes[InputGraph], census: Census, units: ColumnUnits) -> Tensor:
    """The factor by which a word's entries vary. Words that a text repeats tell its topic."""
    weight = units.column_weight * units.is_word
    squares = graphs.sum(lambda graph: Logarithms(graph, weight).squared_deviations(), len(weight))
    return (squares / census.frequency.clamp(min=1)).sqrt().clamp(max=MAX_LOG_SPREAD).exp()


def centered_units(graphs: Passes[InputGraph], census: Census, units: ColumnUnits) -> ColumnUnits:
    """Centres full columns entry by entry: after a product, a large offset has cost its digits."""
    mean = graphs.sum(lambda graph: column_sums(graph.x), graphs.width) / census.num_nodes
    return units._replace(offset=mean * (census.frequency >= MEASURED_SHARE * census.num_nodes))


def _are_counts(graphs: Passes[InputGraph], census: Census) -> bool:
    """Counts are whole multiples of the least in their row, even after `NormalizeFeatures`."""

    def whole_multiples(graph: InputGraph) -> Tensor:
        x = as_sparse(graph.x)
        sizes = x.values.abs()
        sizes.masked_fill_(sizes == 0, torch.inf)
        least = torch.segment_reduce(sizes, "min", offsets=x.pattern.by_row.ptr, unsafe=True)
        ratios = x.with_values(sizes).scaled(rows=1 / least).values
        return (ratios.add_(1e-3).frac_() < 2e-3).count_nonzero()

    total = float(census.frequency.sum())
    return total > 0 and float(graphs.sum(whole_multiples)) >= COUNTED_SHARE * total
