"""The graph isomorphism layers, without and with edge features."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from numba import int64
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_mer import inputs
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import Compressed, Job, Kernel, Pointer, Primitive, empty, tiling
from pyg_mer.kernels.launch import entries_ahead, row_parts, share_rows
from pyg_mer.kernels.product import entry_blocks
from pyg_mer.kernels.vector import full, given, if_greater, load, or_nan, prefetch, store
from pyg_mer.nn.base import FusedLayer
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.linear import project
from pyg_mer.nn.message_sum import MessageSum
from pyg_mer.sparse.operators import Axes, Gradients, Operator
from pyg_mer.stored_matrix import StoredMatrix


class GINConv(MessageSum, pyg.GINConv):
    weighted = False

    def forward(self, x: Any, edge_index: Adjacency, size: Any = None) -> Tensor:
        pair = (x, x) if isinstance(x, Tensor) else x
        with self._running():
            if found := self._is_usual(pair) and self._aggregator(pair, edge_index, None, size):
                aggregate, (source, target, _) = found
                own = None if target is None else (1 + self.eps) * target.to_dense()
                out = aggregate(source.to_dense(), own)
        return self.nn(out) if found else super().forward(x, edge_index, size)


class GINEConv(FusedLayer, pyg.GINEConv):
    aggregations = (pyg.SumAggregation, pyg.MeanAggregation)

    def propagate(self, edge_index: Any, size: Any = None, **arguments: Any) -> Tensor:
        with self._running():
            out = self._aggregate(edge_index, size, arguments["x"], arguments["edge_attr"])
        return super().propagate(edge_index, size, **arguments) if out is None else out

    def _aggregate(self, edge_index: Any, size: Any, x: Any, edge_attr: Any) -> Tensor | None:
        usual = self.flow == "source_to_target"
        if not self._takes(x[0]) or x[0].dim() != 2 or not (usual or x[0] is x[1]):
            return None
        if inputs.is_matrix(edge_index):
            stored, size = StoredMatrix.read(edge_index, "edge_index"), None
            edge_attr = stored.values if edge_attr is None else edge_attr
            edges = len(stored.indices[1])
        else:
            edges = inputs.plain_index(edge_index).size(1)
            size = edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else size
        width = x[0].size(1)
        if not isinstance(edge_attr, Tensor) or edge_attr.dim() != 2 or len(edge_attr) != edges:
            return None
        if self.node_dim not in (-2, 0) or width != getattr(
            self.lin, "out_channels", edge_attr.size(1)
        ):
            return None
        if not x[0].is_floating_point():
            return None
        sides = self._read_sides(x, edge_index, size)
        pattern = self._graph(edge_index, sides, Loops.KEEP)[0].pattern
        added = edge_attr if self.lin is None else project(self.lin, edge_attr, self._cache)
        dtype = torch.promote_types(x[0].dtype, added.dtype)
        wide = torch.promote_types(dtype, torch.float32)
        source, added = sides.source.to_dense().to(wide), added.to(wide)
        out = _rectified_sums(pattern, source, added, pattern.by_row.order)
        if type(self.aggr_module) is pyg.MeanAggregation:
            out = out / pattern.by_row.ptr.diff().clamp(min=1)[:, None]
        return out.to(dtype)


_ARGUMENTS = "Tensor x, Tensor edge, Tensor? edge_order"


@Operator(
    f"{_ARGUMENTS}) -> Tensor", lambda axes, x, *_: x.new_empty(axes.by_row.size, x.size(1))
).define
def _rectified_sums(axes: Axes, x: Tensor, edge: Tensor, order: Tensor | None) -> Tensor:
    return _sums(axes.by_row._replace(order=order), x, edge)


@Operator(
    f"Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)",
    lambda _, grad, x, edge, order: (x.new_empty(x.shape), edge.new_empty(edge.shape)),
).define
def _rectified_gradients(
    axes: Axes, grad: Tensor, x: Tensor, edge: Tensor, order: Tensor | None
) -> tuple[Tensor, Tensor]:
    cols: Any = axes.by_col
    return _gradients(
        cols if order is None else cols._replace(order=order[cols.order]), grad, x, edge
    )


@_rectified_sums.gradient(lambda _, *arguments: arguments)
def _(axes: Axes, needed: Any, *arguments: Any) -> Gradients:
    return _rectified_gradients(axes, *arguments)


@Primitive
def _sums(rows: Compressed, x: Tensor, edge: Tensor) -> Tensor:
    """For each row, the sum of `relu(x[j] + edge[order[e]])` over its entries."""
    out = x.new_zeros(rows.size, x.size(1))
    for block, row, col in entry_blocks(rows, x.size(1)):
        own = edge[block] if rows.order is None else edge.index_select(0, rows.order[block])
        out.index_add_(0, row, (x.index_select(0, col) + own).relu())
    return out


@Primitive
def _gradients(cols: Compressed, grad: Tensor, x: Tensor, edge: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `x` and `edge`, where `cols.order` gives each entry's row of `edge`."""
    to_x, to_edge = torch.zeros_like(x), torch.zeros_like(edge)
    for block, col, row in entry_blocks(cols, x.size(1)):
        places: Any = cols.order
        passes = x.index_select(0, col) + edge.index_select(0, places[block]) > 0
        inner = grad.index_select(0, row) * passes
        to_x, to_edge = to_x.index_add(0, col, inner), to_edge.index_add(0, places[block], inner)
    return to_x, to_edge


@Kernel
def _rectify(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, x: Pointer, edge: Pointer,
    grad: Pointer, out: Pointer, to_edge: Pointer, size: int, width: int, ahead: int, lanes: int,
) -> None:  # fmt: skip
    """The sums by row, or with `grad` their gradients by column."""
    first, last = share_rows(job, ptr, size)
    final, gathered = ptr[last] - 1, grad if given(grad) else x
    for group in range(first, last):
        for next_column in range(0, width, lanes):
            column, total = min(next_column, width - lanes), full(x, 0.0, lanes)
            for entry in range(int64(ptr[group]), int64(ptr[group + 1])):
                later, place = min(entry + ahead, final), entry
                prefetch(gathered, index[later] * width + column, lanes)
                if given(order):
                    prefetch(edge, order[later] * width + column, lanes)
                    place = int64(order[entry])
                other = load(gathered, index[entry] * width + column, lanes)
                own = load(edge, place * width + column, lanes)
                if given(grad):
                    inner = if_greater(
                        own + load(x, group * width + column, lanes), 0.0, other, 0.0
                    )
                    store(to_edge, place * width + column, inner)
                    total += inner
                else:
                    total += or_nan(if_greater(own + other, 0.0, own + other, 0.0), own + other)
            store(out, group * width + column, total)


def _launch(axis: Compressed, x: Tensor, edge: Tensor, grad: Any, to_edge: Any) -> Tensor:
    width = x.size(1)
    out = empty((axis.size, width), x.dtype)
    _rectify(
        row_parts(axis, 2 + width // 8), axis.ptr, axis.other,
        torch.int32 if axis.order is None else axis.order, x, edge, grad, out, to_edge, axis.size,
        width, entries_ahead(edge), tiling(1, width, x.itemsize).lanes,
    )  # fmt: skip
    return out


@_sums.numba
def _sums_compiled(rows: Compressed, x: Tensor, edge: Tensor) -> Tensor:
    return _launch(rows, x, edge, x.dtype, x.dtype)


@_gradients.numba
def _gradients_compiled(
    cols: Compressed, grad: Tensor, x: Tensor, edge: Tensor
) -> tuple[Tensor, Tensor]:
    to_edge = empty(edge.shape, edge.dtype)
    return _launch(cols, x, edge, grad, to_edge), to_edge
