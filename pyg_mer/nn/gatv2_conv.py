"""Attention whose score applies its weights after the non-linearity."""

from typing import Any

import torch_geometric.nn as pyg
from torch import Tensor

from pyg_mer.inputs import Adjacency
from pyg_mer.nn.attention import Attention, Block
from pyg_mer.nn.linear import project, residual_and_bias
from pyg_mer.sparse.pattern import Terms


class GATv2Conv(Attention, pyg.GATv2Conv):
    def forward(
        self, x: Any, edge_index: Adjacency, edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:  # fmt: skip
        with self._running():
            if self._attends(x, edge_index, edge_attr):
                return self._fused(x, edge_index, edge_attr, return_attention_weights)
        return super().forward(x, edge_index, edge_attr, return_attention_weights)

    def _spared_channels(self, x: Any) -> int:
        return 0  # On torch's operators its scores take a message for each edge, twice.

    def _fused(self, x: Any, edge_index: Adjacency, edge_attr: Any, with_weights: Any) -> Any:
        sides, cache = self._sparse_sides(x, edge_index), self._cache
        offset = residual_and_bias(self.res, sides.target, self.bias, cache)
        # Under autocast PyG's attention and messages keep the precision of the parameters.
        sent = own = project(self.lin_l, sides.source, cache).to(self.att.dtype)
        if not (self.share_weights and isinstance(x, Tensor)):
            own = project(self.lin_r, sides.target, cache).to(self.att.dtype)
        graph, features = self._edges(edge_index, sides, edge_attr)
        edge, weight, slope = self._edge_map(features), self.att[0], self.negative_slope

        def terms(block: Block) -> Terms:
            return Terms(block.rows(own), sent, edge(block), weight, slope)

        width = self.heads if features is None else sent.size(1)
        return self._attend(graph, edge_index, terms, width, sent, offset, with_weights)
