"""Attention whose score is the dot product of a query and a key."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pyg_mer.inputs import Adjacency
from pyg_mer.nn.attention import Attention, Block
from pyg_mer.nn.linear import is_plain_linear, multiply, project
from pyg_mer.sparse.pattern import Terms


class TransformerConv(Attention, pyg.TransformerConv):
    returns_dropped_weights = False

    def forward(
        self, x: Any, edge_index: Adjacency, edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:  # fmt: skip
        with self._running():
            has_features = edge_attr is not None or getattr(edge_index, "dim", int)() > 2
            if self._attends(x, edge_index, edge_attr) and has_features == (
                self.lin_edge is not None
            ):
                return self._fused(x, edge_index, edge_attr, return_attention_weights)
        return super().forward(x, edge_index, edge_attr, return_attention_weights)

    def _fused(self, x: Any, edge_index: Adjacency, edge_attr: Any, with_weights: Any) -> Any:
        (source, target, _) = sides = self._sparse_sides(x, edge_index)
        cache, scale, of_query = self._cache, self.out_channels**-0.5, self.lin_query
        if is_plain_linear(of_query, target):  # Scaling the weights saves a pass over the nodes.
            bias = None if of_query.bias is None else scale * of_query.bias
            query = multiply(target, scale * of_query.weight, bias, cache)
        else:
            query = scale * project(of_query, target, cache)
        key, value = project(self.lin_key, source, cache), project(self.lin_value, source, cache)
        graph, features = self._edges(edge_index, sides, edge_attr)
        # A lazy map is initialised after the dropout, so that a seed draws what it draws in PyG.
        lazy = getattr(self.lin_skip, "in_channels", 1) <= 0
        late = self.root_weight and (self.lin_beta is not None or lazy)
        own = project(self.lin_skip, target, cache) if self.root_weight and not late else None
        edge = self._edge_map(features)

        def terms(block: Block) -> Terms:
            return Terms(block.rows(query), key, edge(block))

        width = self.heads if features is None else key.size(1)
        result = self._attend(graph, edge_index, terms, width, value, own, with_weights)
        if not late:
            return result
        out, *weights = result if isinstance(result, tuple) else (result,)
        own = project(self.lin_skip, target, cache)
        if self.lin_beta is None:
            out = out + own
        else:
            gate = project(self.lin_beta, torch.cat([out, own, out - own], dim=1), cache).sigmoid()
            out = gate * own + (1 - gate) * out
        return (out, *weights) if weights else out
