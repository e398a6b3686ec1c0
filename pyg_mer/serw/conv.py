"""The multi-head graph convolution."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import zeros

from pyg_mer import pyg
from pyg_mer.checks import check_choice, check_count, check_probability
from pyg_mer.graph.messages import edge_list, pair_shape
from pyg_mer.inputs import Adjacency, is_matrix, matrix_shape
from pyg_mer.limits import MAX_STEPS, check_layer_fits
from pyg_mer.serw.options import Walks, check_walk
from pyg_mer.serw.prepared import PreparedGraph, prepare
from pyg_mer.sparse import Features, SparseMatrix, use_kernel
from pyg_mer.sparse.backends import KERNELS
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.dropout import dropout
from pyg_mer.sparse.features import as_features
from pyg_mer.sparse.projection import Projection, mean_of_heads, residual_and_bias


class SERWConv(pyg.PlainPropagation, MessagePassing):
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
        super().__init__(node_dim=-3, **kwargs)
        widths = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
        check_layer_fits(in_channels, out_channels, heads)
        check_count("hops", hops, maximum=MAX_STEPS)
        check_probability("dropout", dropout)
        check_probability("feature_dropout", feature_dropout)
        check_walk(variant, self.flow)
        check_choice("kernel", kernel, KERNELS)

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
        self.hops = hops
        self.kernel = kernel
        # The product sums plain messages: any other message or aggregation needs `propagate`.
        self.fuse = self.aggr in ("add", "sum") and not pyg.overrides(
            self, SERWConv, "message", "aggregate", "update"
        )

        total = heads * out_channels if concat else out_channels
        self.lin = Projection(widths[0], heads * out_channels)
        self.res = Projection(widths[1], total) if residual else None
        self.bias = torch.nn.Parameter(torch.empty(total)) if bias else None
        self._cache = ContentCache()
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
        with use_kernel(self.kernel):
            source, target, num_targets = self._read_sides(x, edge_index, size)
            walks = Walks(range(self.heads), self.variant, self.self_loops, self.flow)
            graph = prepare(
                source, num_targets, edge_index, edge_weight, edge_serw, walks, self._cache
            )
            if self.explain:
                pyg.check_edge_mask(self, graph.num_given_edges)
            matrix = dropout(graph.matrix.first_heads(self.heads), self.dropout, self.training)
            projected = dropout(self.lin(source), self.feature_dropout, self.training)
            out = self._convolve(matrix, projected, residual_and_bias(self.res, target, self.bias))
        return (out, self._edge_list(matrix)) if return_attention_weights else out

    def _convolve(self, matrix: SparseMatrix, x: Tensor, offset: Tensor | None) -> Tensor:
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

    def _read_sides(
        self, x: Any, graph: Adjacency | PreparedGraph, size: tuple[int, int] | None
    ) -> tuple[Features, Features | None, int | None]:
        """The features of sources and of targets, and the number of targets if they differ."""
        first, second = x if isinstance(x, (tuple, list)) else (x, x)
        # As in PyG, pairs follow the rows of `edge_index`, whichever way messages flow.
        side = 0 if self.flow == "source_to_target" else 1
        raw_source, raw_target = (first, second)[side], (first, second)[1 - side]
        source = as_features(raw_source, self._cache)
        target: Features | None = source
        if raw_target is None:
            target = None
            if size is None and (isinstance(graph, PreparedGraph) or is_matrix(graph)):
                rows, cols = matrix_shape(
                    graph.matrix if isinstance(graph, PreparedGraph) else graph
                )
                size = (cols, rows) if side == 0 else (rows, cols)
        elif raw_target is not raw_source:
            target = as_features(raw_target, self._cache)

        counts = source.shape[-2], None if target is None else target.shape[-2]
        num_targets = pair_shape((counts[side], counts[1 - side]), size, self.flow)[0]
        if target is source:
            return source, target, None
        if self.hops > 1:
            raise ValueError(f"A bipartite graph has one hop, but 'hops' is {self.hops}. Use 1.")
        return source, target, num_targets

    def _spread(self, matrix: SparseMatrix, x: Tensor, add: Tensor | None) -> Tensor:
        """One hop on `[..., N, heads * channels]`, plus `add`."""
        fused = self.fuse and not self.explain and not pyg.has_message_hooks(self)
        watched = pyg.has_fused_hooks(self) or (
            type(self).message_and_aggregate is not SERWConv.message_and_aggregate
        )
        if fused and not watched and x.dim() == 2:
            return matrix.multiply(x, add)
        x = x.unflatten(-1, (self.heads, self.out_channels))
        if fused:
            out = pyg.run_fused(self, matrix, x=x)
        else:
            edge_index, edge_serw = self._edge_list(matrix)
            size = matrix.shape[::-1] if self.flow == "source_to_target" else matrix.shape
            out = self.propagate(edge_index, x=x, edge_serw=edge_serw, size=size).to(x.dtype)
        return out.flatten(-2) if add is None else out.flatten(-2) + add

    def _edge_list(self, matrix: SparseMatrix) -> tuple[Tensor, Tensor]:
        """The caller's edges in their order, then the appended loops, and their weights."""
        return edge_list(matrix.pattern, self.flow), matrix.pattern.unsort(matrix.values).clone()

    def message(self, x_j: Tensor, edge_serw: Tensor) -> Tensor:
        return edge_serw.unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Any, x: Tensor) -> Tensor:
        return (adj_t @ x.movedim((-3, -2), (0, 1))).movedim((0, 1), (-3, -2))

    def explain_message(self, inputs: Tensor, dim_size: int) -> Tensor:
        # PyG's version assumes that existing loops were moved to the end.
        mask = pyg.edge_mask(self)
        mask = torch.cat([mask, mask.new_ones(inputs.size(-3) - len(mask))])
        return inputs * mask[:, None, None]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
