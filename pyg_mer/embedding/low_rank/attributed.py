"""Fits and embeds graphs that have attributes, by putting the forms together."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_sums, select_columns
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.low_rank.components import principal_components
from pyg_mer.embedding.low_rank.linear import LinearForm, direction_weights
from pyg_mer.embedding.low_rank.nonlinear import NonlinearForm
from pyg_mer.embedding.low_rank.rotated import RotatedForm
from pyg_mer.embedding.low_rank.solver import PenalisedProblem, Solution
from pyg_mer.embedding.low_rank.weighting import centered_units, weighted_units
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.state import part_of
from pyg_mer.embedding.units import Census, ColumnUnits
from pyg_mer.sparse import Features


class Settings(Protocol):
    """The arguments of `LowRankEmbedding`."""

    embedding_dim: int
    attributes: str
    nonlinear: bool
    readout: str
    num_hops: int
    penalty: str
    penalty_weight: float | None
    idf: bool | None


def half_width(embedding_dim: int) -> int:
    return (embedding_dim + 1) // 2


def fit_attributes(
    settings: Settings, graphs: Passes[InputGraph], census: Census, generator: torch.Generator
) -> tuple[dict[str, Tensor], Solution | None, Passes[Centered]]:
    """The fitted state, the solved problem if the read-out has one, and the prepared graphs."""
    nodes, hops, is_used = census.num_nodes, settings.num_hops, census.frequency > 0
    is_centered = settings.readout != "thesis"
    units = weighted_units(graphs, census, settings.attributes, settings.idf)
    if is_centered and settings.attributes == "raw":
        units = centered_units(graphs, census, units)
    pairs = graphs.map(lambda graph: (graph, _prepared(graph.x, units, is_used)))
    mean = torch.zeros_like(census.frequency[is_used])
    if is_centered:
        mean = pairs.sum(lambda pair: column_sums(pair[1]), len(mean)) / nodes
    parts = pairs.map(lambda pair: Centered(*pair, mean, census.edge_unit))
    rank = half_width(settings.embedding_dim)
    basis, gram, similarity = principal_components(parts, mean, census, rank, generator)
    if len(gram) == 0:
        warnings.warn(
            "The rows of 'x' are all alike, or are words that differ only in their total. Pass "
            "attributes='measured' to keep the totals, add a column such as the degree, or for "
            "a single graph pass None as 'x' to embed its links.",
            stacklevel=5,
        )
    found = units._asdict() | {"is_used": is_used, "mean": mean}
    solution, stretched = None, basis
    if settings.readout != "plain":
        problem = PenalisedProblem(gram, similarity, settings.penalty, settings.penalty_weight)
        solution = problem.solve()
        if not is_centered:
            form = RotatedForm.fit(parts, basis, solution.z, hops, nodes, generator)
            return found | form._asdict(), solution, parts
        stretched = basis.mixed(parts.agree(direction_weights(problem, solution)))
    found |= LinearForm.fit(parts, stretched.formed(), hops, nodes)._asdict()
    spare = settings.embedding_dim - 2 * len(gram)
    if settings.nonlinear and spare > 0 and len(gram) > 0:
        found |= NonlinearForm.fit(parts, basis.formed(), spare, nodes, generator)._asdict()
    return found, solution, parts


def in_fitted_units(graph: InputGraph, x: Features, state: Mapping[str, Tensor]) -> Centered:
    """`x` holds the graph's attributes in the columns of `state`."""
    x = _prepared(x, part_of(state, ColumnUnits, x.device), state["is_used"].to(x.device))
    return Centered(graph, x, state["mean"], state["edge_unit"])


def embed_attributes(settings: Settings, part: Centered, state: Mapping[str, Tensor]) -> Tensor:
    x, graph = part.x, part.graph
    form: Any = RotatedForm if "smoothed_projection" in state else LinearForm
    own, smoothed = part_of(state, form, x.device).halves(part, settings.num_hops)
    out = own.new_empty(len(own), settings.embedding_dim, dtype=graph.output_dtype)
    middle, rank = settings.embedding_dim // 2, own.size(1)
    left, right = out[:, :middle], out[:, middle:]
    left[:, :rank], right[:, :rank] = own[:, :middle], smoothed
    left, right = left[:, rank:], right[:, rank:]
    del own, smoothed
    if "landmarks" in state:
        for rows, features in part_of(state, NonlinearForm, x.device).blocks(part):
            left[rows], right[rows] = features.split([left.size(1), right.size(1)], 1)
    else:
        left.zero_()
        right.zero_()
    return out


def _prepared(x: Features, units: ColumnUnits, is_used: Tensor) -> Features:
    return select_columns(units.apply(x, order=2)[0], is_used)
