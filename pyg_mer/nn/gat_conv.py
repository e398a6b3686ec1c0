"""PyG's graph attention layer on the sparse core."""

from typing import Any, Optional

import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor

from pyg_mer import compat, inputs
from pyg_mer.checks import as_count, check_probability
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import use_kernel
from pyg_mer.limits import check_fits_memory, read_layer_sizes
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.attention import entry_features, returned_weights
from pyg_mer.nn.base import FusedLayer, Sides
from pyg_mer.nn.dropout import dropout
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.head_dots import head_dots
from pyg_mer.nn.linear import is_plain_linear, mean_of_heads, project, residual_and_bias
from pyg_mer.sparse import SparseMatrix


class GATConv(FusedLayer, torch_geometric.nn.GATConv):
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
        >>> import torch
        >>> conv = GATConv(16, 8, heads=4, edge_dim=2)
        >>> conv(torch.randn(3, 16), torch.tensor([[0, 1], [1, 2]]), torch.randn(2, 2)).shape
        torch.Size([3, 32])
    """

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
        in_channels, out_channels, heads = read_layer_sizes(in_channels, out_channels, heads)
        check_probability("dropout", dropout)
        if edge_dim is not None:
            edge_dim = as_count("edge_dim", edge_dim, minimum=-1)
            size = 4 * edge_dim * heads * out_channels
            check_fits_memory(size, None, f"'edge_dim' is {edge_dim}", "Use a narrower layer.")
        super().__init__(
            in_channels, out_channels, heads, concat, negative_slope, dropout, add_self_loops,
            edge_dim, fill_value, bias, residual, kernel=kernel, **kwargs,
        )  # fmt: skip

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
        first, second = x if isinstance(x, tuple | list) else (x, x)
        # Against the default flow, PyG mixes up two sets of nodes that differ in size.
        mixed_up = self.flow != "source_to_target" and (
            second is None or second.size(0) != first.size(0)
        )
        if mixed_up or not self._fuses() or compat.is_exporting() or compat.is_transformed():
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        if isinstance(edge_index, EdgeIndex) and second is None and size is None:
            known = edge_index.num_cols or first.size(0)
            size = first.size(0), max(known, first.size(0)) if self.add_self_loops else known
        with use_kernel(self.kernel):
            sides = self._read_sides(x, edge_index, size)
            offset = residual_and_bias(self.res, sides.target, self.bias, self._cache)
            source, sending, receiving = self._project(sides)
            loops = Loops.REPLACE if self.add_self_loops else Loops.KEEP
            graph, values = self._graph(edge_index, sides, loops)
            pattern, edges = graph.pattern, None
            if self.lin_edge is not None:
                edges = self._edge_scores(graph, edge_index, edge_attr, values)
            scores = pattern.pair_scores(receiving, sending, edges, None, self.negative_slope)
            attention = SparseMatrix(pattern, scores).softmax()
            if self.training and self.dropout:
                attention = dropout(attention, self.dropout, True)
            if self.concat or self.heads == 1:
                out = attention.multiply(source, offset)
            else:
                out = mean_of_heads(attention.multiply(source), self.heads)
                out = out if offset is None else out + offset
            if not return_attention_weights:
                return out
            weights = attention.values.to(source.dtype)
            return out, returned_weights(
                pattern, weights, edge_index, self.flow, self.add_self_loops
            )

    def _project(self, sides: Sides) -> tuple[Tensor, Tensor, Tensor]:
        """What the sources send, and the scores `[nodes, heads]` of sources and of targets."""
        for x in sides[:2]:
            if isinstance(x, Tensor) and x.dim() != 2:
                inputs.check_dense_features(x, batched=False)
        # Under autocast PyG's attention and messages keep the precision of the parameters.
        dtype, vectors = self.att_src.dtype, (self.att_src, self.att_dst)
        source = project(self.lin or self.lin_src, sides.source, self._cache).to(dtype)
        sending, receiving = head_dots(source, *vectors)
        if sides.target is None:
            receiving = source.new_zeros(sides.shape[0], self.heads)
        elif sides.target is not sides.source or self.lin is None:
            target = project(self.lin or self.lin_dst, sides.target, self._cache).to(dtype)
            receiving = head_dots(target, *vectors)[1]
        return source, sending, receiving

    def _edge_scores(
        self, graph: Any, edge_index: Adjacency, edge_attr: Tensor | None, values: Tensor | None
    ) -> Tensor | None:
        if self.add_self_loops and edge_attr is not None and inputs.is_matrix(edge_index):
            raise ValueError(
                "'edge_attr' cannot get new loops beside a sparse matrix, which has its own order "
                "of edges. Pass a plain 'edge_index', or add_self_loops=False."
            )
        if edge_attr is None and values is not None and values.dim() > 1:
            edge_attr = values
        if edge_attr is None or (not compat.is_compiling() and graph.pattern.col.size(0) == 0):
            return None
        fill_value = self.fill_value if self.add_self_loops else None
        features = entry_features(graph, edge_index, edge_attr, self.flow, fill_value)
        module, attention = self.lin_edge, self.att_edge
        if not is_plain_linear(module, features) or module.bias is not None:
            return (module(features).unflatten(1, attention.shape[1:]) * attention).sum(2)
        inputs.check_width("edge_attr", features, module.in_channels, "edge_dim")
        inputs.check_dtype("edge_attr", features, attention.dtype)
        # The score is linear in the features, so they need never be as wide as the messages.
        weight = module.weight.view(self.heads, self.out_channels, -1)
        return linear(features, (weight * attention.view(self.heads, -1, 1)).sum(1))

    def edge_update(
        self, alpha_j: Tensor, alpha_i: OptTensor, edge_attr: OptTensor, index: Tensor,
        ptr: OptTensor, dim_size: Optional[int],  # noqa: UP045 (PyG cannot read `int | None`)
    ) -> Tensor:  # fmt: skip
        # PyG asks, and with new loops ONNX's exporter cannot tell by itself.
        if self.add_self_loops and compat.is_compiling():
            compat.assume(index.numel() != 0)
        return super().edge_update(alpha_j, alpha_i, edge_attr, index, ptr, dim_size)
