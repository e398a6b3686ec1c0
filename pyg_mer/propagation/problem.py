"""A graph and its labels, checked and in the form that every method solves."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_mer.checks import check_same_device
from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import Adjacency, read_edges
from pyg_mer.propagation.labels import Labels, count_rows, holds_ids, read_labels
from pyg_mer.sparse import SparseMatrix


class RescaledGraph(NamedTuple):
    """An undirected graph whose components are each rescaled to a mean degree of 1.

    One tolerance then suits all components, whatever the scale of their weights.
    """

    adjacency: SparseMatrix
    degree: Tensor  # [nodes], 1 for an isolated node
    component: Tensor  # [nodes]
    volume: Tensor  # [components]
    unit: Tensor  # [nodes], what the weights at the node were divided by


class Problem(NamedTuple):
    graph: RescaledGraph
    labels: Labels
    counts: Tensor  # [components, columns], the sums of the label rows


def read_problem(
    y: Tensor,
    edge_index: Adjacency,
    mask: Tensor | None,
    edge_weight: Tensor | None,
    num_classes: int | None,
) -> Problem:
    edges = read_edges(edge_index, edge_weight, count_rows(y))
    check_same_device("y", y.device, "edge_index", edges.edge_index.device)
    if edges.edge_weight is not None:
        dtype = torch.promote_types(edges.edge_weight.dtype, torch.float32)
    else:
        dtype = torch.float32 if holds_ids(y) else torch.promote_types(y.dtype, torch.float32)
    labels = read_labels(y, mask, num_classes, dtype)
    graph = _rescale(undirected_adjacency(edges, dtype))
    counts = labels.rows.new_zeros(len(graph.volume), len(labels.classes))
    return Problem(graph, labels, counts.index_add_(0, graph.component[labels.nodes], labels.rows))


def _rescale(adjacency: SparseMatrix) -> RescaledGraph:
    num_components, component = connected_components(adjacency)
    weight = adjacency.values
    largest = float(weight.max()) if len(weight) else 1.0
    # Scores grow as 1 / degree, and would overflow on Gaussian weights that nearly underflowed.
    floor = torch.finfo(weight.dtype).tiny ** 0.75
    adjacency = adjacency.with_values((weight / largest).clamp_(min=floor))

    degree = adjacency.row_sums()
    isolated = degree == 0
    degree = degree.masked_fill(isolated, 1)
    size = component.bincount(minlength=num_components)
    mean = (scatter(degree.double(), component, dim_size=num_components) / size).to(degree)[
        component
    ]
    unit = (mean * largest).masked_fill(isolated, 1)
    return RescaledGraph(
        adjacency.scaled(cols=1 / mean), degree / mean, component, size.to(degree), unit
    )
