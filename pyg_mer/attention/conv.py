"""PyG's graph attention layer on the sparse core."""

from typing import Any, Optional

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, MessagePassing, SumAggregation
from torch_geometric.typing import OptTensor

from pyg_mer import inputs, pyg
from pyg_mer.attention.graph import Settings, read_graph
from pyg_mer.checks import check_choice, check_count, check_probability, check_same_device
from pyg_mer.graph.messages import pair_shape
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import check_fits_memory, check_layer_fits
from pyg_mer.sparse import use_kernel
from pyg_mer.sparse.backends import KERNELS, is_transformed, traceable_backend
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.dropout import dropout
from pyg_mer.sparse.projection import Projection, mean_of_heads, residual_and_bias
from pyg_mer.sparse.softmax import row_softmax
from pyg_mer.sparse.unsorted import is_exporting

_STEPS = ("edge_update", "message", "aggregate", "update")


class GATConv(torch_geometric.nn.GATConv):
    """PyG's `GATConv` (Veličković et al. 2018) with the same arguments, `state_dict` and results.

    Attention is one number for each edge and head, so a softmax over rows and a sparse product
    replace PyG's messages of shape `[edges, heads, channels]`. Dropout has the same distribution,
    but draws other numbers from a seed. Under message hooks, explainers, another `aggr`,
    `torch.func` and export the layer runs PyG's own code.

    Args:
        in_channels: The input width, or -1 to take it from the first input. A pair gives the
            widths of sources and targets.
        out_channels: The output width of each head.
        heads: The number of heads.
        concat: Concatenate the heads. If False, average them.
        negative_slope: The slope of the leaky ReLU on the attention scores.
        dropout: The probability of dropping an attention weight in training.
        add_self_loops: Replace the graph's loops by one for each node.
        edge_dim: The width of the edge features, or -1 to take it from the first input.
        fill_value: The features of the loops: a number, a tensor, or how to reduce those of the
            node's incoming edges, such as `"mean"` or `"add"`.
        bias: Add a learned bias.
        residual: Add a learned linear map of the input.
        kernel: The kernels to run on, as in `use_kernel`. By default they follow the device.
        **kwargs: Arguments of `MessagePassing`, such as `flow`.

    Example:
        >>> conv = GATConv(16, 8, heads=4, edge_dim=2)
        >>> conv(torch.randn(3, 16), torch.tensor([[0, 1], [1, 2]]), torch.randn(2, 2)).shape
        torch.Size([3, 32])
    """

    # PyG generates code from the source of a layer's classes, which it finds by their names. As
    # this class has its parent's name, it must repeat the parent's two declarations:
    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # Explainers need the general `propagate`, and not the one that was generated for the parent.
    propagate = MessagePassing.propagate

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        kernel: str = "auto",
        **kwargs: Any,
    ) -> None:
        check_layer_fits(in_channels, out_channels, heads)
        check_probability("dropout", dropout)
        check_choice("kernel", kernel, KERNELS)
        if edge_dim is not None:
            check_count("edge_dim", edge_dim, minimum=-1)
            size = 4 * edge_dim * heads * out_channels
            check_fits_memory(size, None, f"'edge_dim' is {edge_dim}", "Use a narrower layer.")
        super().__init__(
            in_channels, out_channels, heads, concat, negative_slope, dropout, add_self_loops,
            edge_dim, fill_value, bias, residual, **kwargs,
        )  # fmt: skip
        self._set_up(kernel)

    def _set_up(self, kernel: str) -> None:
        """Everything that this layer has beyond PyG's."""
        self.kernel = kernel
        self._cache = ContentCache()
        for linear in (self.lin, self.lin_src, self.lin_dst, self.res):
            Projection.adopt(linear)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Runs the layer.

        Args:
            x: Features `[N, in_channels]`, dense or sparse, or a pair for the two sides of a
                bipartite graph.
            edge_index: The graph, in any supported format.
            edge_attr: Edge features `[E, edge_dim]`. Vectors that are the values of a sparse
                matrix serve too.
            size: The numbers of nodes on the two sides of a bipartite graph.
            return_attention_weights: Also return `(edge_index, weights)`, with the loops.

        Returns:
            `[N, heads * out_channels]`, or `[N, out_channels]` if `concat` is False.
        """
        first, second = x if isinstance(x, (tuple, list)) else (x, x)
        if not self._fuses(first, second):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        with use_kernel(self.kernel):
            offset = residual_and_bias(self.res, second, self.bias)
            source, target = self._project(first, second)
            shape = self._shape(source, target, edge_index, size)
            settings = Settings(
                self.flow, self.add_self_loops, self.fill_value, self.lin_edge is not None
            )
            graph = read_graph(edge_index, edge_attr, shape, settings, self._cache)
            check_same_device("edge_index", graph.pattern.col.device, "x", source.device)

            sending, receiving = self._node_scores(source, target, shape[0])
            edges = None if graph.features is None else self._edge_scores(graph.features)
            attention = row_softmax(graph.pattern, receiving, sending, edges, self.negative_slope)
            attention = dropout(attention, self.dropout, self.training)

            if self.concat or self.heads == 1:
                out = attention.multiply(source, offset)
            else:
                out = mean_of_heads(attention @ source, self.heads)
                out = out if offset is None else out + offset
            if return_attention_weights:
                return out, graph.attention_weights(attention.values.to(source.dtype), settings)
            return out

    def _fuses(self, first: Tensor, second: Tensor | None) -> bool:
        # Against the default flow, PyG mixes up two sets of nodes that differ in size.
        if self.flow != "source_to_target" and (second is None or second.size(0) != first.size(0)):
            return False
        return not (
            self.explain
            or type(self.aggr_module) is not SumAggregation
            or is_exporting()
            or pyg.has_message_hooks(self)
            or (
                type(self) is not GATConv
                and (pyg.overrides(self, GATConv, *_STEPS) or pyg.has_own_propagation(self))
            )
            or is_transformed()
        )

    def _project(self, first: Tensor, second: Tensor | None) -> tuple[Tensor, Tensor | None]:
        for x in (first, second):
            if x is not None and not inputs.is_matrix(x):
                inputs.check_dense_features(x, batched=False)
        # Under autocast PyG's attention and messages keep the precision of the parameters.
        dtype = self.att_src.dtype
        source = (self.lin or self.lin_src)(first).to(dtype)
        if second is None or (second is first and self.lin is not None):
            return source, None if second is None else source
        return source, (self.lin or self.lin_dst)(second).to(dtype)

    def _shape(
        self, first: Tensor, second: Tensor | None, edge_index: Adjacency, size: Any
    ) -> tuple[int, int]:
        """Targets by sources."""
        if inputs.is_matrix(edge_index):
            size = inputs.matrix_shape(edge_index)[::-1]
        elif isinstance(edge_index, EdgeIndex) and second is None and size is None:
            known = edge_index.num_cols or first.size(0)
            size = first.size(0), max(known, first.size(0)) if self.add_self_loops else known
        counts = first.size(0), None if second is None else second.size(0)
        return pair_shape(counts, size, self.flow)

    def _node_scores(
        self, first: Tensor, second: Tensor | None, targets: int
    ) -> tuple[Tensor, Tensor]:
        dots = traceable_backend(first).head_dots
        sending, receiving = dots(first, self.att_src, self.att_dst)
        if second is None:
            return sending, first.new_zeros(targets, self.heads)
        if second is not first:
            _, receiving = dots(second, self.att_src, self.att_dst)
        return sending, receiving

    def _edge_scores(self, features: Tensor) -> Tensor:
        linear, attention = self.lin_edge, self.att_edge
        if type(linear) is not Linear or linear.bias is not None or linear._forward_hooks:
            return (linear(features).unflatten(1, attention.shape[1:]) * attention).sum(2)
        inputs.check_width("edge_attr", features, linear.in_channels, "edge_dim")
        inputs.check_dtype("edge_attr", features, attention.dtype)
        if linear._forward_pre_hooks:  # They set a lazy width, or the weights if they are pruned.
            linear(features[:0])
        weight = linear.weight.view(self.heads, self.out_channels, -1)
        return torch.nn.functional.linear(
            features, (weight * attention.view(self.heads, -1, 1)).sum(1)
        )

    def edge_update(
        self, alpha_j: Tensor, alpha_i: OptTensor, edge_attr: OptTensor, index: Tensor,
        ptr: OptTensor, dim_size: Optional[int],  # noqa: UP045 (PyG cannot read `int | None`)
    ) -> Tensor:  # fmt: skip
        # PyG asks, and with new loops ONNX's exporter cannot tell by itself.
        if self.add_self_loops and torch.compiler.is_exporting():
            torch._check(index.numel() != 0)
        return super().edge_update(alpha_j, alpha_i, edge_attr, index, ptr, dim_size)
