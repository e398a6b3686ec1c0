"""The multi-head graph convolution."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import zeros

from pyg_mer.checks import check_choice, check_count, check_probability
from pyg_mer.serw import features
from pyg_mer.serw.lookup import Graph, Needs, WeightLookup
from pyg_mer.serw.options import check_walk
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.product import KERNELS


class SERWConv(MessagePassing):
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
        variant: `"rw"`, `"sym"` or `"unnorm"`, for weights that the layer derives.
        add_self_loops: Give a loop to every node that has none, when deriving weights.
        residual: Add a learned linear map of the input.
        bias: Add a learned bias.
        feature_dropout: The probability of dropping a projected feature in training.
        hops: Average each head over 1 to `hops` applications of its weights.
        kernel: `"torch"`, or `"triton"` to use the Triton kernel for CUDA tensors.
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
        kernel: str = "torch",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(node_dim=-3, **kwargs)
        widths = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
        for width in widths:
            check_count("in_channels", width, minimum=-1)
        check_count("out_channels", out_channels)
        check_count("heads", heads)
        check_count("hops", hops)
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
        self.add_self_loops = add_self_loops
        self.residual = residual
        self.feature_dropout = feature_dropout
        self.hops = hops
        self.kernel = kernel
        # The product sums plain messages: any other message or aggregation needs `propagate`.
        self.fuse = self.aggr in ("add", "sum") and all(
            getattr(type(self), name) is getattr(SERWConv, name)
            for name in ("message", "aggregate", "update")
        )

        total = heads * out_channels if concat else out_channels
        self.lin = features.Projection(widths[0], heads * out_channels)
        self.res = features.Projection(widths[1], total) if residual else None
        self.bias = torch.nn.Parameter(torch.empty(total)) if bias else None
        self._lookup = WeightLookup()
        self._feature_patterns = ContentCache()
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
        edge_index: Graph,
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
        source, target, num_targets = self._read_sides(x, size)
        needs = Needs(self.heads, self.variant, self.add_self_loops, self.flow)
        matrix = self._lookup(needs, source, num_targets, edge_index, edge_weight, edge_serw)
        matrix = features.dropout(matrix, self.dropout, self.training)

        projected = features.dropout(self.lin(source), self.feature_dropout, self.training)
        out = hop = self._spread(matrix, projected.unflatten(-1, (self.heads, self.out_channels)))
        if self.hops > 1:
            for _ in range(self.hops - 1):
                hop = self._spread(matrix, hop)
                out = out + hop
            out = out / self.hops

        out = out.flatten(-2) if self.concat or self.heads == 1 else out.mean(-2)
        if self.res is not None and target is not None:
            out = out + self.res(target)
        if self.bias is not None:
            out = out + self.bias
        return (out, self._edge_list(matrix)) if return_attention_weights else out

    def _read_sides(
        self, x: Any, size: tuple[int, int] | None
    ) -> tuple[Features, Features | None, int | None]:
        """The features of sources and of targets, and the number of targets if they differ."""
        first, second = x if isinstance(x, (tuple, list)) else (x, x)
        # As in PyG, pairs follow the rows of `edge_index`, whichever way messages flow.
        side = 0 if self.flow == "source_to_target" else 1
        raw_source, raw_target = (first, second)[side], (first, second)[1 - side]
        source = features.as_features(raw_source, self._feature_patterns)
        target: Features | None = source
        if raw_target is None:
            target = None
        elif raw_target is not raw_source:
            target = features.as_features(raw_target, self._feature_patterns)

        num_sources = source.shape[-2]
        num_targets = num_sources if target is None else target.shape[-2]
        if size is not None:
            if target is None:
                num_targets = size[1 - side]
            if (size[side], size[1 - side]) != (num_sources, num_targets):
                raise ValueError(
                    f"'size' is {size}, but 'x' has {num_sources} sources and {num_targets} "
                    "targets. Pass a pair of features for a bipartite graph."
                )
        if target is source:
            return source, target, None
        if self.hops > 1:
            raise ValueError(f"A bipartite graph has one hop, but 'hops' is {self.hops}. Use 1.")
        return source, target, num_targets

    def _spread(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """One hop on `[..., N, heads, channels]`."""
        if self.fuse and not self.explain and not self._has_message_hooks():
            arguments = {"x": x}
            for hook in self._message_and_aggregate_forward_pre_hooks.values():
                matrix, arguments = hook(self, (matrix, arguments)) or (matrix, arguments)
            out = self.message_and_aggregate(matrix, **arguments)
            for hook in self._message_and_aggregate_forward_hooks.values():
                replaced = hook(self, (matrix, arguments), out)
                out = out if replaced is None else replaced
            return out
        edge_index, edge_serw = self._edge_list(matrix)
        size = matrix.shape[::-1] if self.flow == "source_to_target" else matrix.shape
        return self.propagate(edge_index, x=x, edge_serw=edge_serw, size=size).to(x.dtype)

    def _has_message_hooks(self) -> bool:
        return bool(
            self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
        )

    def _edge_list(self, matrix: SparseMatrix) -> tuple[Tensor, Tensor]:
        """The caller's edges in their order, then the appended loops, and their weights."""
        pattern = matrix.pattern
        edge_index = pattern.unsort(torch.stack([pattern.col, pattern.row])).long()
        if self.flow == "target_to_source":
            edge_index = edge_index.flip(0)
        return edge_index, pattern.unsort(matrix.values).t()

    def message(self, x_j: Tensor, edge_serw: Tensor) -> Tensor:
        return edge_serw.unsqueeze(-1) * x_j

    def message_and_aggregate(self, adj_t: Any, x: Tensor) -> Tensor:
        return adj_t.multiply(x.movedim((-3, -2), (0, 1)), self.kernel).movedim((0, 1), (-3, -2))

    def explain_message(self, inputs: Tensor, dim_size: int) -> Tensor:
        # PyG's version assumes that existing loops were moved to the end.
        mask: Tensor | None = self._edge_mask
        if mask is None:
            raise ValueError("'explain' is set but there is no edge mask. Use PyG's Explainer.")
        if self._apply_sigmoid:
            mask = mask.sigmoid()
        mask = torch.cat([mask, mask.new_ones(inputs.size(-3) - len(mask))])
        return inputs * mask[:, None, None]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
