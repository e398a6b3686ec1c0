"""Classifies points outside the graph from their weights to its nodes, without solving again."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_mer.propagation.imbalanced import ImbalancedResult
from pyg_mer.propagation.probabilities import class_probabilities
from pyg_mer.sparse import SparseMatrix


def new_point_probabilities(
    result: ImbalancedResult, affinity: SparseMatrix, decay: float
) -> Tensor:
    """Solves each new point's own row of the system. `affinity` is `[new points, nodes]`.

    Scores in different components are not comparable, so a point is scored in each component that
    it touches, and the probabilities are mixed by its weight to each.
    """
    terms = result._terms
    graph, labels, counts = terms.problem
    point, node, weight = affinity.pattern.row.long(), affinity.pattern.col.long(), affinity.values
    useful = result.reached[node] & (weight > 0)
    point, node, weight = point[useful], node[useful], weight[useful]

    keys, pair = (point * len(counts) + graph.component[node]).unique(return_inverse=True)
    point, component = keys // len(counts), keys % len(counts)
    total = scatter(weight, pair, dim_size=len(keys))
    shape = (len(keys), labels.num_nodes)
    mean = SparseMatrix.from_entries(pair, node, weight / total[pair], shape) @ terms.potential
    potential = (mean - terms.bias[component]) / (1 + decay)
    probabilities = class_probabilities(
        terms.score(potential, component, result.gamma),
        counts[component],
        result._typical[component],
        labels.frequencies(),
        result.temperature,
    )

    overall = scatter(total, point, dim_size=affinity.shape[0])
    share = (total / overall[point])[:, None]
    mixed = scatter(probabilities * share, point, dim_size=affinity.shape[0])
    return labels.widen(torch.where(overall[:, None] > 0, mixed, labels.frequencies()))
