"""Fits and embeds graphs that have attributes, by putting the forms together."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_sums, select_columns
from pyg_mer.embedding.census import Census
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.low_rank.centered import BLOCK_ROWS, Centered
from pyg_mer.embedding.low_rank.components import principal_components
from pyg_mer.embedding.low_rank.linear import LinearForm, direction_weights
from pyg_mer.embedding.low_rank.nonlinear import NonlinearForm
from pyg_mer.embedding.low_rank.rotated import RotatedForm
from pyg_mer.embedding.low_rank.solver import PenalisedProblem, Solution
from pyg_mer.embedding.low_rank.weighting import centered_units, weighted_units
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.state import part_of
from pyg_mer.embedding.units import ColumnUnits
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
    _fades: bool


def half_width(embedding_dim: int) -> int:
    return (embedding_dim + 1) // 2


def fit_attributes(
    settings: Settings, graphs: Passes[InputGraph], census: Census, generator: torch.Generator
) -> tuple[dict[str, Tensor], Solution | None, Passes[Centered]]:
    """The fitted state, the solved problem if the read-out has one, and the prepared graphs."""
    nodes, hops = census.num_nodes, settings.num_hops
    is_centered = settings.readout != "thesis"
    units = weighted_units(graphs, census, settings.attributes, settings.idf)
    if is_centered and settings.attributes == "raw":
        units = centered_units(graphs, census, units)
    is_used = units.used_columns(census.frequency)
    pairs = graphs.map(lambda graph: (graph, _prepared(graph, units, is_used)))
    mean = torch.zeros_like(is_used[is_used], dtype=torch.float64)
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
        stretched = basis.mixed(parts.agree(direction_weights(problem, solution, settings._fades)))
    found |= LinearForm.fit(parts, stretched.formed(), hops, nodes)._asdict()
    spare = settings.embedding_dim - 2 * len(gram)
    if settings.nonlinear and spare > 0 and len(gram) > 0:
        found |= NonlinearForm.fit(parts, basis.formed(), spare, nodes, generator)._asdict()
    return found, solution, parts


def in_fitted_units(graph: InputGraph, state: Mapping[str, Tensor]) -> Centered:
    device = graph.x.device
    x = _prepared(graph, part_of(state, ColumnUnits, device), state["is_used"].to(device))
    return Centered(graph, x, state["mean"], state["edge_unit"])


def embed_attributes(
    settings: Settings, part: Centered, state: Mapping[str, Tensor], out: Tensor
) -> Tensor:
    device, middle = part.x.device, settings.embedding_dim // 2
    form: Any = RotatedForm if "smoothed_projection" in state else LinearForm
    halves = part_of(state, form, device).halves(part, settings.num_hops)
    nonlinear = part_of(state, NonlinearForm, device) if "landmarks" in state else None
    profiles = [] if nonlinear is None else nonlinear.profiles(part)
    for rows, (own, smoothed) in zip(out.split(BLOCK_ROWS), halves, strict=True):
        left, right, rank = rows[:, :middle], rows[:, middle:], own.size(1)
        left[:, :rank], right[:, :rank] = own[:, :middle], smoothed
        if nonlinear is None:
            left[:, rank:], right[:, rank:] = 0, 0
        else:
            nonlinear.write(profiles.pop(0), left[:, rank:], right[:, rank:])
    part.graph.kept.clear()
    return out


def _prepared(graph: InputGraph, units: ColumnUnits, is_used: Tensor) -> Features:
    return select_columns(units.apply(graph, order=2)[0], is_used)
