"""The form without attributes: a node is described by its links to the fitted nodes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_mer.embedding.attributes import column_sums, select_columns
from pyg_mer.embedding.census import Census
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.low_rank.centered import BLOCK_ROWS
from pyg_mer.embedding.low_rank.row_space import gram, row_space
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import random_walk, sum_of_steps
from pyg_mer.linalg.dense import full_product
from pyg_mer.linalg.subspace import principal_axes
from pyg_mer.sparse import SparseMatrix, inverse_power

# Directions of the links for each column of the output. Smoothing shows which of them to keep.
WIDENING = 1.25
ROUNDS = 3


class Links:
    """`log(1 + A_ij volume / (d_i d_j))`: by how much a link beats chance, for fitted nodes `j`."""

    def __init__(self, adjacency: SparseMatrix, rarity: Tensor) -> None:
        self.walk = random_walk(adjacency)
        size = adjacency.shape[0]
        lift = self.walk.scaled(cols=pad(rarity.to(adjacency.dtype), (0, size - len(rarity))))
        is_fitted = torch.arange(size, device=rarity.device) < len(rarity)
        self.matrix = select_columns(lift.with_values(lift.values.log1p_()), is_fitted)

    def times(self, matrix: Tensor) -> Tensor:
        return self.matrix @ matrix.to(self.matrix.dtype)

    transposed_times = times  # Only the fitted graph is asked, and there the matrix is symmetric.

    def smoothed(self, projection: Tensor, hops: int) -> Tensor:
        return sum_of_steps(self.walk, self.walk @ _unit_rows(self.times(projection)), hops)


def _unit_rows(rows: Tensor) -> Tensor:
    """In place. Rows of about length 1 come in, so a far shorter one is mere rounding error."""
    return normalize(rows, eps=1e-4, out=rows)


class LinkForm(NamedTuple):
    rarity: Tensor  # volume / degree, for each fitted node
    projection: Tensor  # [fitted nodes, directions]
    mean: Tensor  # [directions]
    axes: Tensor  # [directions, rank]

    def embed(
        self, adjacency: SparseMatrix, hops: int, out: Tensor, place: Tensor | None
    ) -> Tensor:
        """`place` gives each row of `out` its node, if they are not in order."""
        smoothed = Links(adjacency, self.rarity).smoothed(self.projection, hops)
        smoothed = smoothed if place is None else smoothed.index_select(0, place)
        axes = pad(self.axes, (0, out.size(1) - self.axes.size(1)))
        for rows, result in zip(smoothed.split(BLOCK_ROWS), out.split(BLOCK_ROWS), strict=True):
            result.copy_(_unit_rows(full_product(rows.sub_(self.mean.to(rows.dtype)), axes)))
        return out


def fit_links(
    graphs: Passes[InputGraph], census: Census, width: int, hops: int, generator: torch.Generator
) -> LinkForm:
    if graphs.streamed or graphs.group is not None:
        raise ValueError(
            "Without 'x', nodes are known only by their ids, which mean nothing in another "
            "graph. Fit on one graph in one process, or give the nodes attributes."
        )
    (graph,) = graphs.items()
    adjacency = graph.adjacency_in(census.edge_unit, graphs.dtype)
    degree = adjacency.row_sums().double()
    rarity = degree.sum() * inverse_power(degree)
    links = Links(adjacency, rarity)
    size = round(WIDENING * width)
    basis = row_space(graphs.map(lambda _: links), adjacency.shape, size, ROUNDS, generator)
    projection = basis.formed()
    smoothed = links.smoothed(projection, hops)
    mean = column_sums(smoothed) / len(smoothed)
    rows = _unit_rows(smoothed.sub_(mean.to(smoothed.dtype)))
    values, axes = principal_axes(gram(rows), width, rows.dtype)
    # U S^1/2 in place of U S, or a few large communities would drown the small ones.
    return LinkForm(rarity, projection, mean, axes * values**-0.25)
