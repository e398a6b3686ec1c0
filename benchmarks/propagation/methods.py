"""Every method as a function from a graph and its labelled nodes to a score for each class."""

import warnings
from collections.abc import Callable
from typing import Any

import graphlearning
import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.semi_supervised import LabelSpreading
from torch import Tensor
from torch_geometric.nn import LabelPropagation

from benchmarks.propagation.data import Graph
from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation


def ours(graph: Graph, nodes: Tensor, **settings: Any) -> Tensor:
    model = ImbalancedLabelPropagation(**settings)
    return model(graph.y, graph.edge_index, nodes, graph.edge_weight)


def classic(graph: Graph, nodes: Tensor, method: str) -> Tensor:
    weight = None if graph.edge_weight is None else graph.edge_weight.double()
    return LaplacianLabelPropagation(method)(graph.y, graph.edge_index, nodes, weight)


def pyg(graph: Graph, nodes: Tensor, alpha: float = 0.9, csr: bool = True) -> Tensor:
    """`csr` gives the same labels sooner, from a matrix that was normalised beforehand."""
    model = LabelPropagation(50, alpha)
    if csr:
        return model(graph.y, graph.normalised, nodes, graph.normalised.values())
    weight = None if graph.edge_weight is None else graph.normalised.values()
    return model(graph.y, graph.edge_index, nodes, weight)


def spreading(graph: Graph, nodes: Tensor, alpha: float = 0.9, max_iter: int = 30) -> Tensor:
    y = torch.full_like(graph.y, -1).index_put((nodes,), graph.y[nodes]).cpu().numpy()
    model = LabelSpreading(lambda *_: graph.matrix, alpha=alpha, max_iter=max_iter)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return torch.from_numpy(model.fit(np.zeros((len(y), 1)), y).label_distributions_)


def poisson(graph: Graph, nodes: Tensor) -> Tensor:
    model = graphlearning.ssl.poisson(graph.matrix)
    model.fit(nodes.cpu().numpy(), graph.y[nodes].cpu().numpy())
    if not np.isfinite(model.prob).all():
        raise ValueError("Poisson learning diverged: it needs a connected graph.")
    return torch.from_numpy(model.prob)


METHODS: dict[str, Callable[..., Tensor]] = {
    method.__name__: method for method in (ours, classic, pyg, spreading, poisson)
}
