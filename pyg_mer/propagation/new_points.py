"""Classifies points outside the graph from their weights to its nodes, without solving again."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.fixed import Fixed, Support
from pyg_mer.propagation.imbalanced import ImbalancedResult
from pyg_mer.propagation.potential import Potential
from pyg_mer.sparse import SparseMatrix


class NewPoints:
    """`affinity` is `[new points, nodes]`. A point takes the mean of its neighbours' logits.

    For a fixed `gamma` and for the ranking, it solves its own row of the system instead.
    Scores in different components are not comparable, so a point is scored in each component that
    it touches, and the answers are mixed by its weight to each.
    """

    def __init__(self, result: ImbalancedResult, affinity: SparseMatrix) -> None:
        self.result, self.size = result, affinity.shape[0]
        graph, self.labels, _ = result._given.problem
        point, node, weight = affinity.pattern.row.long(), affinity.pattern.col, affinity.values
        useful = (weight > 0).nonzero().flatten()
        point, node, weight = point[useful], node[useful], weight[useful]

        count = graph.components.count
        keys, pair = (point * count + graph.components.index[node]).unique(return_inverse=True)
        self.point, self.weight = keys // count, scatter(weight, pair, dim_size=len(keys))
        self.spread = partial(torch.index_select, dim=0, index=keys % count)
        shape = (len(keys), affinity.shape[1])
        self.mean = SparseMatrix.from_entries(pair, node, weight / self.weight[pair], shape)
        self.support = Support(graph).of_new_points(self.mean, self.spread)

    def probabilities(self) -> Tensor:
        fitted = self.result._fitted
        if isinstance(fitted, Fixed):
            probabilities = fitted.probabilities(self._potential(fitted.potential), self.spread)
        else:
            probabilities = softmax(self.mean @ fitted)
        reached = self.spread(self.result._given.problem.counts.flatten(1).any(1))
        return self._mixed(probabilities, self.weight * reached, self.labels.frequencies())

    def ranking(self) -> Tensor:
        potential = self.result._given.fading
        ranking = potential.ranking(self._potential(potential), self.support, self.spread)
        return self._mixed(ranking, self.weight, 0.0)

    def _potential(self, potential: Potential) -> Tensor:
        values = self.mean @ potential.values - self.spread(potential.bias)
        return values.div_(self.spread(1 + potential.decay))

    def _mixed(self, values: Tensor, weight: Tensor, alone: Tensor | float) -> Tensor:
        weight = weight[:, None, None]
        total = scatter(weight, self.point, dim_size=self.size)
        mixed = scatter(values * weight, self.point, dim_size=self.size) / total
        return self.labels.widen(mixed.where(total > 0, alone))
