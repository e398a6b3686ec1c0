"""The layers that add a linear map of the node itself to one of its aggregated neighbours."""

from typing import Any

import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.nn import Linear

from pyg_mer.inputs import Adjacency
from pyg_mer.nn.linear import is_plain_linear, multiply, project
from pyg_mer.nn.message_sum import Aggregator, MessageSum, has_dtype
from pyg_mer.sparse import Features
from pyg_mer.sparse.features import densified, without_zeros


class RootAndNeighbours(MessageSum):
    def _combine(
        self, aggregate: Aggregator, source: Features, target: Features | None,
        of_neighbours: Linear, of_root: Linear | None,
    ) -> Tensor:  # fmt: skip
        """`of_neighbours(aggregate(source)) + of_root(target)`."""
        plain, cache = is_plain_linear(of_neighbours, source), self._cache
        # A sum commutes with a linear map, so it can take the narrower rows.
        map_first = plain and aggregate.is_linear and of_neighbours.out_channels <= source.shape[1]
        if map_first:
            sparse = without_zeros(source, cache)
            source, target = sparse, sparse if target is source else target
        own = of_neighbours.bias if plain else None
        if of_root is not None and target is not None:
            own = project(of_root, target, cache, own)
        if map_first:
            return aggregate(multiply(source, of_neighbours.weight, None, cache), own)
        gathered = aggregate(densified(source))
        if plain:
            return multiply(gathered, of_neighbours.weight, own, cache)
        return project(of_neighbours, gathered, cache, own)


class SAGEConv(RootAndNeighbours, pyg.SAGEConv):
    weighted = False

    def forward(self, x: Any, edge_index: Adjacency, size: Any = None) -> Tensor:
        pair = (x, x) if isinstance(x, Tensor) else x
        with self._running():
            # Against the default flow, projected sources make a pair that is left to PyG.
            usual = self._is_usual(pair) and (self.flow == "source_to_target" or not self.project)
            if found := usual and self._aggregator(pair, edge_index, None, size):
                aggregate, (source, target, _) = found
                if self.project:
                    source = project(self.lin, source, self._cache).relu()
                of_root = self.lin_r if self.root_weight else None
                out = self._combine(aggregate, source, target, self.lin_l, of_root)
                return normalize(out, dim=-1) if self.normalize else out
        return super().forward(x, edge_index, size)


class GraphConv(RootAndNeighbours, pyg.GraphConv):
    def forward(
        self, x: Any, edge_index: Adjacency, edge_weight: Tensor | None = None, size: Any = None
    ) -> Tensor:
        pair = (x, x) if isinstance(x, Tensor) else x
        with self._running():
            usual = self._is_usual(pair) and has_dtype(edge_weight, pair[0])
            if found := usual and self._aggregator(pair, edge_index, edge_weight, size):
                aggregate, (source, target, _) = found
                return self._combine(aggregate, source, target, self.lin_rel, self.lin_root)
        return super().forward(x, edge_index, edge_weight, size)
