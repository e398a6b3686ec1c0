"""The graph isomorphism layers, without and with edge features."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import precision, rectified
from pyg_mer.nn.linear import project
from pyg_mer.nn.message_sum import FusedPropagate, MessageSum
from pyg_mer.sparse.features import densified
from pyg_mer.sparse.operators import Axes, Gradients, Operator


class GINConv(MessageSum, pyg.GINConv):
    weighted = False

    def forward(self, x: Any, edge_index: Adjacency, size: Any = None) -> Tensor:
        pair = (x, x) if isinstance(x, Tensor) else x
        with self._running():
            if found := self._is_usual(pair) and self._aggregator(pair, edge_index, None, size):
                aggregate, (source, target, _) = found
                own = None if target is None else (1 + self.eps) * densified(target)
                out = aggregate(densified(source), own)
        return self.nn(out) if found else super().forward(x, edge_index, size)


class GINEConv(FusedPropagate, pyg.GINEConv):
    aggregations = (pyg.SumAggregation, pyg.MeanAggregation)

    def propagate(self, edge_index: Any, size: Any = None, **arguments: Any) -> Tensor:
        with self._running():
            x, edge_attr = arguments.get("x"), arguments.get("edge_attr")
            out = self._aggregate(
                edge_index, size, x if isinstance(x, tuple) else (x, x), edge_attr
            )
        return super().propagate(edge_index, size, **arguments) if out is None else out

    def _aggregate(self, edge_index: Any, size: Any, x: Any, edge_attr: Any) -> Tensor | None:
        if not self._takes_call(x, edge_index) or self.node_dim not in (-2, 0):
            return None
        if x[0].dim() != 2 or not x[0].is_floating_point():
            return None
        sides, graph, values = self._read_call(x, edge_index, size)
        edge_attr, pattern = values if edge_attr is None else edge_attr, graph.pattern
        if not (
            isinstance(edge_attr, Tensor)
            and edge_attr.shape[:-1] == (graph.num_given_edges,)
            and x[0].size(1) == getattr(self.lin, "out_channels", edge_attr.size(1))
        ):
            return None
        added = edge_attr if self.lin is None else project(self.lin, edge_attr, self._cache)
        dtype = torch.promote_types(x[0].dtype, added.dtype)
        wide = precision(dtype)
        source, added = densified(sides.source).to(wide), added.to(wide)
        out = _rectified_sums(pattern, source, added, pattern.by_row.order)
        if type(self.aggr_module) is pyg.MeanAggregation:
            out = out / pattern.by_row.ptr.diff().clamp(min=1)[:, None]
        return out.to(dtype)


_ARGUMENTS = "Tensor x, Tensor edge, Tensor? edge_order"


@Operator(
    f"{_ARGUMENTS}) -> Tensor", lambda axes, x, *_: x.new_empty(axes.by_row.size, x.size(1))
).define
def _rectified_sums(axes: Axes, x: Tensor, edge: Tensor, order: Tensor | None) -> Tensor:
    return rectified.rectified_sums(axes.by_row._replace(order=order), x, edge)


@Operator(
    f"Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)",
    lambda _, grad, x, edge, order: (x.new_empty(x.shape), edge.new_empty(edge.shape)),
).define
def _rectified_gradients(
    axes: Axes, grad: Tensor, x: Tensor, edge: Tensor, order: Tensor | None
) -> tuple[Tensor, Tensor]:
    cols: Any = axes.by_col
    return rectified.rectified_gradients(
        cols if order is None else cols._replace(order=order[cols.order]), grad, x, edge
    )


@_rectified_sums.gradient(lambda _, *arguments: arguments)
def _(axes: Axes, needed: Any, *arguments: Any) -> Gradients:
    return _rectified_gradients(axes, *arguments)
