"""A graph and its labels, checked and in the form that every method solves."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_mer.checks import check_same_device
from pyg_mer.graph.parts import Parts
from pyg_mer.graph.sides import directions, read_sides
from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import as_dense
from pyg_mer.kernels import precision
from pyg_mer.propagation.labels import Form, Labels, count_rows, holds_ids, read_labels
from pyg_mer.sparse import SparseMatrix


class RescaledGraph(NamedTuple):
    """An undirected graph whose components are each rescaled to a mean degree of 1.

    One tolerance then suits all components, whatever the scale of their weights. Values for nodes
    and components have the shape `[..., 1, 1]`, to go with `[..., tasks, classes]`.
    """

    adjacency: SparseMatrix
    degree: Tensor  # of nodes, 1 for an isolated one
    components: Parts
    volume: Tensor  # of components
    unit: Tensor  # of components: what their weights were divided by, or 0 if they have none
    directions: dict[str, SparseMatrix]  # a directed graph's own edges, in mean edge weights

    def double(self) -> "RescaledGraph":
        adjacency = self.adjacency.with_values(self.adjacency.values.double())
        degree = _degree(adjacency)
        volume = self.components.sum(degree)
        return self._replace(
            adjacency=adjacency, degree=degree, volume=volume, unit=self.unit.double()
        )

    def mean_edge_weight(self) -> Tensor:
        """The whole graph's, in the unit of each node's component. It is 1 at an isolated node."""
        unit = self.unit.double()
        mean = (unit * self.volume).sum() / len(self.adjacency.values)
        return self.components.spread((mean / unit).where(unit > 0, 1).to(self.unit.dtype))

    def in_mean_weights(self) -> SparseMatrix:
        """The adjacency matrix in one unit for all components, with a mean edge weight of 1."""
        unit = self.mean_edge_weight().expand_as(self.degree).flatten()
        return self.adjacency.scaled(rows=unit.reciprocal())


class Problem(NamedTuple):
    graph: RescaledGraph
    labels: Labels
    counts: Tensor  # [components, tasks, classes], the sums of the label rows

    def double(self) -> "Problem":
        return pose(self.graph.double(), self.labels._replace(rows=self.labels.rows.double()))

    def reached(self) -> Tensor:
        """Whether each node's component has a label."""
        return self.counts.flatten(1).any(1)[self.graph.components.index]


def read_problem(
    y: Tensor,
    edge_index: Any,
    mask: object,
    edge_weight: Any,
    num_classes: int | None,
    form: Form = "used",
    blended: bool = False,
) -> Problem:
    edges = read_sides(edge_index, edge_weight, count_rows(y))
    check_same_device("y", y.device, "edge_index", edges.edge_index.device)
    if edges.edge_weight is not None:
        dtype = precision(edges.edge_weight.dtype)
    else:
        dtype = torch.float32 if holds_ids(y, form) else precision(y.dtype)
    labels = read_labels(y, as_dense("mask", mask), num_classes, dtype, form)
    adjacency = undirected_adjacency(edges, dtype)
    # Between two sides every edge points the same way, which says nothing.
    directed = directions(edges, adjacency) if blended and edges.num_nodes == len(y) else {}
    return pose(_rescale(adjacency, directed), labels._replace(num_nodes=edges.num_nodes))


def pose(graph: RescaledGraph, labels: Labels) -> Problem:
    counts = labels.rows.new_zeros(graph.components.count, *labels.rows.shape[1:])
    counts.index_add_(0, graph.components.index[labels.nodes], labels.rows)
    return Problem(graph, labels, counts)


def _degree(adjacency: SparseMatrix) -> Tensor:
    degree = adjacency.row_sums()
    return degree.masked_fill_(degree == 0, 1)[:, None, None]


def _rescale(adjacency: SparseMatrix, directed: dict[str, SparseMatrix]) -> RescaledGraph:
    components, weight = Parts(*connected_components(adjacency)), adjacency.values
    largest = weight.max() if len(weight) else 1.0
    # Scores grow as 1 / degree, and would overflow on Gaussian weights that nearly underflowed.
    floor = torch.finfo(weight.dtype).tiny ** 0.75
    adjacency = adjacency.with_values((weight / largest).clamp_(min=floor))
    degree = _degree(adjacency)
    mean, size = components.mean(degree), components.sizes.to(weight.dtype)[:, None, None]
    factor = components.spread(mean.reciprocal()).expand_as(degree)
    adjacency = adjacency.scaled(rows=factor.flatten())
    return RescaledGraph(
        adjacency, degree * factor, components, size, mean * largest * (size > 1), directed
    )
