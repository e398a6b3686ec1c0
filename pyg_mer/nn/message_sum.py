"""One rule for every layer whose message is `x_j`, or an edge's weight times `x_j`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from pyg_mer import inputs
from pyg_mer.devices import is_autocasting
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import precision
from pyg_mer.nn.base import FusedLayer, Sides
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.graph import Graph
from pyg_mer.sparse import SparseMatrix
from pyg_mer.sparse.deferred import Deferred

REDUCTIONS = {
    pyg.SumAggregation: "sum", pyg.MeanAggregation: "mean",
    pyg.MaxAggregation: "max", pyg.MinAggregation: "min",
}  # fmt: skip


@dataclass
class Aggregator:
    """A layer's aggregation on one graph. The matrix of a mean is divided by the degrees."""

    matrix: SparseMatrix
    reduction: str
    single_winner: bool = False  # whether one entry gets the whole gradient of a tied extreme

    @property
    def is_linear(self) -> bool:
        return self.reduction in ("sum", "mean")

    def __call__(self, x: Tensor, add: Tensor | None = None) -> Tensor:
        if self.is_linear:
            return self.matrix.multiply(x, add)
        out = self.matrix.extremes(x, self.reduction == "max", self.single_winner)
        return out if add is None else out + add


def aggregator(matrix: SparseMatrix, reduction: str, single_winner: bool = False) -> Aggregator:
    if reduction == "mean":
        degree = matrix.pattern.by_row.ptr.diff().clamp_(min=1)
        matrix = matrix.scaled(rows=degree.to(matrix.dtype).reciprocal_())
    reused = reduction in ("sum", "mean") and not matrix.values.requires_grad
    return Aggregator(
        SparseMatrix(matrix.pattern, matrix.values, reused=reused), reduction, single_winner
    )


class FusedPropagate(FusedLayer):
    """Reads the arguments of `propagate` as PyG does, for any flow and format of the graph."""

    def _takes_call(self, x: Any, edge_index: Adjacency) -> bool:
        if not isinstance(x, (tuple, list)):
            return self._takes(x, edge_index)
        # Against the default flow, which side of a pair sends depends on PyG's state.
        return (self.flow == "source_to_target" or x[0] is x[1]) and self._takes(x[0], edge_index)

    def _read_call(
        self, x: Any, edge_index: Adjacency, size: Any
    ) -> tuple[Sides, Graph, Tensor | None]:
        """The features, the graph, and its values if it is given as a matrix."""
        if inputs.is_matrix(edge_index):
            size = None
        elif isinstance(edge_index, EdgeIndex):
            size = edge_index.sparse_size()
        if size is not None and self.flow != "source_to_target":
            size = size[::-1]
        sides = self._read_sides(x if isinstance(x, (tuple, list)) else (x, None), edge_index, size)
        return sides, *self._graph(edge_index, sides, Loops.KEEP)


class MessageSum(FusedPropagate):
    """Replaces `propagate` by one sparse product, or by a maximum, so PyG's `forward` can stay."""

    aggregations = tuple(REDUCTIONS)
    weight_name: ClassVar[str] = "edge_weight"  # of the argument of `propagate`
    weighted: ClassVar[bool] = True  # If not, PyG ignores the values of a `SparseTensor`.

    def propagate(self, edge_index: Any, size: Any = None, **arguments: Any) -> Tensor:
        with self._running():
            out = self._aggregate(
                edge_index, size, arguments.get("x"), arguments.get(self.weight_name)
            )
        return super().propagate(edge_index, size, **arguments) if out is None else out

    def _aggregate(self, edge_index: Any, size: Any, x: Any, weight: Any) -> Tensor | None:
        source = x[0] if isinstance(x, (tuple, list)) else x
        source = source.dense() if isinstance(source, Deferred) else source
        if not (
            isinstance(source, Tensor)
            and source.layout == torch.strided
            and source.is_floating_point()
            and source.dim() >= 2
            and self.node_dim in (-2, source.dim() - 2)
        ):
            return None
        if isinstance(weight, Tensor) and not inputs.is_matrix(edge_index):
            source = source.to(torch.promote_types(source.dtype, weight.dtype))
        found = self._aggregator(x, edge_index, weight, size, source.dtype)
        if found is None:
            return None
        if source.dim() == 2:
            return found[0](source)
        return found[0](source.movedim(-2, 0)).movedim(0, -2).contiguous()

    def _aggregator(
        self,
        x: Any,
        edge_index: Adjacency,
        weight: Any,
        size: Any,
        dtype: torch.dtype | None = None,
    ) -> tuple[Aggregator, Sides] | None:
        """The aggregation and the features, or None if the call is left to PyG."""
        if not self._takes_call(x, edge_index):
            return None
        is_pair = isinstance(x, (tuple, list))
        reduction, is_matrix = REDUCTIONS[type(self.aggr_module)], inputs.is_matrix(edge_index)
        if is_matrix:  # PyG then reads `aggr`, and the matrix's values in place of any weights.
            if (
                not self.fuse
                or self.aggr.replace("add", "sum") != reduction
                or edge_index.dim() > 2
                or (is_pair and x[0] is x[1] and edge_index.size(0) < x[0].size(-2))
            ):
                return None
        elif weight is not None and not (
            isinstance(edge_index, Tensor) and weight.numel() == edge_index.size(-1)
        ):
            return None
        sides, graph, values = self._read_call(x, edge_index, size)
        if is_matrix:
            weight = values if self.weighted or not isinstance(edge_index, SparseTensor) else None
        dtype = precision(dtype or sides.source.dtype)

        def build(weight: Any = None) -> Aggregator:
            if weight is None:
                values = torch.ones_like(graph.pattern.col, dtype=dtype)
            else:
                values = graph.sort(weight.reshape(-1).to(dtype))
            return aggregator(SparseMatrix(graph.pattern, values), reduction, is_matrix)

        given = [] if weight is None else [weight]
        return graph.derive((reduction, dtype), build, *given), sides

    def _spared_channels(self, x: Any) -> int:
        if REDUCTIONS[type(self.aggr_module)] in ("max", "min"):
            return 0
        # A layer may send the rows after its linear map.
        return min(x.size(-1), getattr(self, "out_channels", x.size(-1)))

    def _is_usual(self, x: Any) -> bool:
        """Whether a layer's own formula serves `x`. If not, PyG's `forward` calls `propagate`."""
        for each in x if isinstance(x, (tuple, list)) else [x]:
            if each is not None and not (
                isinstance(each, Tensor)
                and each.dim() == 2
                and each.dtype in (torch.float32, torch.float64)
                and not is_autocasting(each.device)
            ):
                return False
        return self.node_dim in (-2, 0)


def has_dtype(weight: Tensor | None, x: Tensor) -> bool:
    """Whether PyG's messages would keep the dtype of `x`."""
    return weight is None or torch.promote_types(weight.dtype, x.dtype) == x.dtype


class ARMAConv(MessageSum, pyg.ARMAConv): ...


class ChebConv(MessageSum, pyg.ChebConv):
    weight_name = "norm"


class ClusterGCNConv(MessageSum, pyg.ClusterGCNConv): ...


class GatedGraphConv(MessageSum, pyg.GatedGraphConv): ...


class LabelPropagation(MessageSum, pyg.LabelPropagation): ...


class MFConv(MessageSum, pyg.MFConv):
    weighted = False


class MixHopConv(MessageSum, pyg.MixHopConv): ...


class PDNConv(MessageSum, pyg.PDNConv): ...


class SignedConv(MessageSum, pyg.SignedConv):
    weighted = False


class SimpleConv(MessageSum, pyg.SimpleConv): ...


class WLConvContinuous(MessageSum, pyg.WLConvContinuous): ...
