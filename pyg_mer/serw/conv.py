"""The multi-head graph convolution."""

from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros

from pyg_mer import compat
from pyg_mer.checks import as_count, check_probability
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import MAX_STEPS, read_layer_sizes
from pyg_mer.nn.base import FusedLayer
from pyg_mer.nn.dropout import dropout
from pyg_mer.nn.graph import edge_list
from pyg_mer.nn.linear import mean_of_heads, project, residual_and_bias
from pyg_mer.serw.arguments import NodeSets
from pyg_mer.serw.builder import EdgeList
from pyg_mer.serw.options import Walks, check_walk
from pyg_mer.serw.prepared import PreparedGraph, prepare
from pyg_mer.sparse import SparseMatrix

Weights: TypeAlias = SparseMatrix | EdgeList


class SERWConv(FusedLayer):
    """Multi-head graph convolution with fixed weights from random walks (Deng 2021, chapter 4).

    `out[i] = concat over heads t of (sum over edges (j, i) of W_t[i, j] * Theta_t x[j])`, where
    `W_t` is head `t` of `serw_norm`. It is called like `GATConv`, and runs as one sparse product
    that never forms a tensor of messages.

    Args:
        in_channels: The input width, or -1 to take it from the first input. A pair gives the
            widths of sources and targets.
        out_channels: The output width of each head.
        heads: The number of heads.
        concat: Concatenate the heads. If False, average them.
        dropout: The probability of dropping a weight in training, as GAT drops attention.
        variant: `"rw"`, `"sym"`, `"unnorm"` or `"mixed"`, for weights that the layer derives.
        add_self_loops: Give a loop to every node that has none, when deriving weights. With
            `edge_serw`, refuse a graph that has lost some of its loops. Between two sets of nodes
            there are no loops.
        residual: Add a learned linear map of the input.
        bias: Add a learned bias.
        feature_dropout: The probability of dropping a projected feature in training.
        hops: Average each head over 1 to `hops` applications of its weights.
        kernel: The kernels to run on, as in `use_kernel`. By default they follow the device.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> conv = SERWConv(16, 8, heads=4)
        >>> conv(torch.randn(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])).shape
        torch.Size([3, 32])
    """

    steps = ("message", "aggregate", "update")

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        dropout: float = 0.0,
        variant: str = "rw",
        add_self_loops: bool = True,
        residual: bool = False,
        bias: bool = True,
        *,
        feature_dropout: float = 0.0,
        hops: int = 1,
        kernel: str = "auto",
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() & {"edge_dim", "fill_value", "negative_slope"}:
            raise TypeError(
                f"SERWConv learns no attention, so takes no '{name}'. pyg_mer.GATConv does."
            )
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=-3, kernel=kernel, **kwargs)
        in_channels, out_channels, heads = read_layer_sizes(in_channels, out_channels, heads)
        widths = in_channels if isinstance(in_channels, tuple) else (in_channels,) * 2
        check_probability("dropout", dropout)
        check_probability("feature_dropout", feature_dropout)
        check_walk(variant, self.flow)

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.dropout = dropout
        self.variant = variant
        # `to_hetero` and `HeteroConv` refuse an attribute `add_self_loops` between node types.
        self.self_loops = add_self_loops
        self.residual = residual
        self.feature_dropout = feature_dropout
        self.hops = as_count("hops", hops, maximum=MAX_STEPS)

        total = heads * out_channels if concat else out_channels
        projection = partial(Linear, bias=False, weight_initializer="glorot")
        self.lin = projection(widths[0], heads * out_channels)
        self.res = projection(widths[1], total) if residual else None
        self.bias = torch.nn.Parameter(torch.empty(total)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        if self.res is not None:
            self.res.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency | PreparedGraph,
        edge_weight: Tensor | None = None,
        edge_serw: Tensor | None = None,
        size: tuple[int, int] | None = None,
        *,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Runs the layer.

        Args:
            x: Features `[..., N, in_channels]`, sparse ones `[N, in_channels]`, or a pair for
                the two sides of a bipartite graph.
            edge_index: The graph, in any supported format, or a `PreparedGraph`. The values of a
                sparse matrix are its `edge_weight`, or its `edge_serw` if they are vectors.
            edge_weight: Non-negative weights `[E]` that the walk weights are derived from.
            edge_serw: Precomputed weights `[E, T]`, with `T >= heads`. The first `heads` columns
                are used as given, with no loops added and in place of `edge_weight`.
            size: The numbers of nodes on the two sides of a bipartite graph.
            return_attention_weights: Also return `(edge_index, weights)`, as `GATConv` does.

        Returns:
            `[..., N, heads * out_channels]`, or `[..., N, out_channels]` if `concat` is False.
        """
        with self._running():
            # As in PyG, pairs follow the rows of `edge_index`, whichever way messages flow.
            given = edge_index.matrix if isinstance(edge_index, PreparedGraph) else edge_index
            source, target, shape = self._read_sides(
                x, given, size, self.flow != "source_to_target"
            )
            if target is not source and self.hops > 1:
                raise ValueError(
                    f"A bipartite graph has one hop, but 'hops' is {self.hops}. Use 1."
                )
            nodes = NodeSets(shape, target is not source)
            walks = Walks(range(self.heads), self.variant, self.self_loops, self.flow)
            graph = prepare(source, nodes, edge_index, edge_weight, edge_serw, walks, self._cache)
            weights = self._own_heads(graph.matrix)
            if self.explain and "explain_message" in self.__dict__:
                weights = self._edge_list(weights)._replace(num_gated=graph.num_given_edges)
            elif self.explain:
                compat.check_edge_mask(self, graph.num_given_edges)
            projected = project(self.lin, source, self._cache)
            if self.training and self.feature_dropout:
                projected = dropout(projected, self.feature_dropout, True)
            offset = residual_and_bias(self.res, target, self.bias, self._cache)
            out = self._convolve(weights, projected, offset)
        return (out, self._edge_list(weights)[:2]) if return_attention_weights else out

    def _own_heads(self, weights: Weights) -> Weights:
        """The weights of this layer's heads, after dropout."""
        if isinstance(weights, EdgeList):
            values = dropout(weights.values[:, : self.heads], self.dropout, self.training)
            return EdgeList(weights.edge_index, values, weights.shape)
        weights = weights.first_heads(self.heads)
        return dropout(weights, self.dropout, True) if self.training and self.dropout else weights

    def _convolve(self, matrix: Weights, x: Tensor, offset: Tensor | None) -> Tensor:
        """From `[..., N, heads * channels]` to the output."""
        averages = not self.concat and self.heads > 1
        if self.hops == 1 and not averages:
            return self._spread(matrix, x, offset)
        out = hop = self._spread(matrix, x, None)
        for _ in range(self.hops - 1):
            hop = self._spread(matrix, hop, None)
            out = out + hop
        if averages:
            out = mean_of_heads(out, self.heads)
        if offset is None:
            return out / self.hops
        return offset.add(out, alpha=1 / self.hops)

    def _spread(self, matrix: Weights, x: Tensor, add: Tensor | None) -> Tensor:
        """One hop on `[..., N, heads * channels]`, plus `add`."""
        if isinstance(matrix, SparseMatrix) and self.fuse and self._obstacle() is None:
            stock = (
                type(self).message_and_aggregate is _FUSED_STEP
                and "message_and_aggregate" not in self.__dict__
            )
            if stock and x.dim() == 2 and not compat.has_fused_hooks(self):
                return matrix.multiply(x, add)
            out = compat.run_fused(self, matrix, x=x.unflatten(-1, (self.heads, self.out_channels)))
        elif isinstance(matrix, EdgeList) and matrix.num_gated is not None:
            out = self._spread_gated(matrix, x.unflatten(-1, (self.heads, self.out_channels)))
        else:
            edge_index, edge_serw, shape, _ = self._edge_list(matrix)
            size = shape[::-1] if self.flow == "source_to_target" else shape
            x = x.unflatten(-1, (self.heads, self.out_channels))
            out = self.propagate(edge_index, x=x, edge_serw=edge_serw, size=size).to(x.dtype)
        return out.flatten(-2) if add is None else out.flatten(-2) + add

    def _spread_gated(self, edges: EdgeList, x: Tensor) -> Tensor:
        """For `GraphMaskExplainer`, which needs as many gates in each layer: one for each edge.

        It reads them from the messages that it saw last, those of the first head.
        """
        index, count = edges.edge_index, edges.num_gated
        heads = [
            self.propagate(index[:, :count], x=x[:, [head]], edge_serw=edges.values[:count, [head]])
            for head in reversed(range(self.heads))
        ]
        looped = index[0, count:]
        return torch.cat(heads[::-1], 1).index_add(
            0, looped, self.message(x[looped], edges.values[count:])
        )

    def _edge_list(self, matrix: Weights) -> EdgeList:
        """The caller's edges in their order, then the appended loops, and their weights."""
        if isinstance(matrix, EdgeList):
            return matrix
        values = matrix.pattern.unsort(matrix.values).clone()
        return EdgeList(edge_list(matrix.pattern, self.flow), values, matrix.shape)

    def message(self, x_j: Tensor, edge_serw: Tensor) -> Tensor:
        return edge_serw.unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Any, x: Tensor) -> Tensor:
        return adj_t.multiply(x.movedim((-3, -2), (0, 1))).movedim((0, 1), (-3, -2))

    def explain_message(self, inputs: Tensor, dim_size: int) -> Tensor:
        # PyG's version assumes that existing loops were moved to the end.
        mask = compat.edge_mask(self)
        mask = torch.cat([mask, mask.new_ones(inputs.size(-3) - len(mask))])
        return inputs * mask[:, None, None]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


_FUSED_STEP = SERWConv.message_and_aggregate
