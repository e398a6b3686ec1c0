"""PyG's graph attention layer on the sparse core."""

from typing import Any, Optional

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor

from pyg_mer import compat
from pyg_mer.checks import as_count, check_probability
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import (
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    share,
    tiling,
    use_kernel,
)
from pyg_mer.kernels.primitive import choice
from pyg_mer.kernels.vector import full, load, repeat, skip_lanes, store, sum_groups
from pyg_mer.limits import check_fits_memory, read_layer_sizes
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.attention import Attention, Block
from pyg_mer.nn.base import Sides
from pyg_mer.nn.linear import project, residual_and_bias
from pyg_mer.sparse.pattern import Terms


class GATConv(Attention, torch_geometric.nn.GATConv):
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

    maps_features_of_no_edges = False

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
        with self._running():
            if self._attends(x, edge_index, edge_attr, lenient=True):
                return self._fused(x, edge_index, edge_attr, size, return_attention_weights)
        return super().forward(x, edge_index, edge_attr, size, return_attention_weights)

    def _fused(self, x: Any, edge_index: Any, edge_attr: Any, size: Any, with_weights: Any) -> Any:
        if isinstance(edge_index, EdgeIndex) and isinstance(x, (tuple, list)) and size is None:
            sources = x[0].size(0)
            known = (edge_index.num_cols or sources) if x[1] is None else x[1].size(0)
            size = sources, max(known, sources) if self.add_self_loops and x[1] is None else known
        sides = self._sparse_sides(x, edge_index, size)
        offset = residual_and_bias(self.res, sides.target, self.bias, self._cache)
        sent, sending, receiving = self._project(sides)
        graph, features = self._edges(edge_index, sides, edge_attr)
        of_edges = None if features is None else self._edge_scores(features)
        slope = self.negative_slope

        def terms(block: Block) -> Terms:
            edge = None if of_edges is None else block.entries(of_edges)
            return Terms(block.rows(receiving), sending, edge, None, slope)

        return self._attend(graph, edge_index, terms, self.heads, sent, offset, with_weights)

    def _project(self, sides: Sides) -> tuple[Tensor, Tensor, Tensor]:
        """What the sources send, and the scores `[nodes, heads]` of sources and of targets."""
        # Under autocast PyG's attention and messages keep the precision of the parameters.
        dtype, vectors = self.att_src.dtype, (self.att_src, self.att_dst)
        source = project(self.lin or self.lin_src, sides.source, self._cache).to(dtype)
        sending, receiving = _node_scores(source, *vectors)
        if sides.target is None:
            receiving = source.new_zeros(sides.shape[0], self.heads)
        elif sides.target is not sides.source or self.lin is None:
            target = project(self.lin or self.lin_dst, sides.target, self._cache).to(dtype)
            receiving = _node_scores(target, *vectors)[1]
        return source, sending, receiving

    def _edge_scores(self, features: Tensor) -> Tensor:
        """The score is linear in the features, so they need never be as wide as the messages."""
        attention, bias = self.att_edge.view(self.heads, -1, 1), self.lin_edge.bias
        weight = (self.lin_edge.weight.view(self.heads, self.out_channels, -1) * attention).sum(1)
        bias = None if bias is None else (bias.view_as(attention) * attention).sum((1, 2))
        return linear(features, weight, bias)

    def edge_update(
        self, alpha_j: Tensor, alpha_i: OptTensor, edge_attr: OptTensor, index: Tensor,
        ptr: OptTensor, dim_size: Optional[int],  # noqa: UP045 (PyG cannot read `int | None`)
    ) -> Tensor:  # fmt: skip
        # PyG asks, and with new loops ONNX's exporter cannot tell by itself.
        if self.add_self_loops and compat.is_compiling():
            compat.assume(index.numel() != 0)
        return super().edge_update(alpha_j, alpha_i, edge_attr, index, ptr, dim_size)


def _node_scores(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The dot products `[nodes, heads]` of each head with two vectors `[1, heads, channels]`."""
    fits = not compat.is_watched() and x.size(1) == first.numel() and first.shape == second.shape
    if fits and x.itemsize >= 4 and x.dtype == first.dtype == second.dtype and compat.is_plain(x):
        return _HeadDots.apply(x, first, second)
    return _dots.portable(x, first, second)


class _HeadDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, first, second)
        ctx.kernel = choice.kernel
        return _dots(x, first, second)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        with use_kernel(ctx.kernel):
            run = _gradients if all(map(compat.is_plain, grads)) else _gradients.portable
            return run(*ctx.saved_tensors, *grads)


@Primitive
def _dots(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    split = x.unflatten(1, first.shape[1:])
    return (split * first).sum(2), (split * second).sum(2)


@Primitive
def _gradients(
    x: Tensor, first: Tensor, second: Tensor, first_grad: Tensor, second_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    split, grads = x.unflatten(1, first.shape[1:]), (first_grad[..., None], second_grad[..., None])
    one, other = ((split * grad).sum(0, keepdim=True) for grad in grads)
    return (grads[0] * first + grads[1] * second).reshape(x.shape), one, other


@Kernel
def _head_dots(
    job: Job, x: Pointer, first: Pointer, second: Pointer, ones: Pointer, others: Pointer,
    rows: int, heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    start, stop = share(job, rows)
    tail, overlap = channels - tile_channels, -channels % tile_channels
    for row in range(start, stop):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            column, own = head * channels, row * heads * channels
            part = load(x, own + column + tail, lanes)
            one = skip_lanes(part * load(first, column + tail, lanes), overlap)
            other = skip_lanes(part * load(second, column + tail, lanes), overlap)
            for place in range(column, column + tail, tile_channels):
                part = load(x, own + place, lanes)
                one += part * load(first, place, lanes)
                other += part * load(second, place, lanes)
            store(ones, row * heads + head, sum_groups(one, tile_channels))
            store(others, row * heads + head, sum_groups(other, tile_channels))


@Kernel
def _head_dots_gradients(
    job: Job, x: Pointer, first: Pointer, second: Pointer, ones: Pointer, others: Pointer,
    out: Pointer, sums: Pointer, rows: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    """`sums` gets each part's share of the gradients of the two vectors."""
    start, stop = share(job, rows)
    width = heads * channels
    for next_head in range(0, heads, tile_heads):
        head = min(next_head, heads - tile_heads)
        for channel in range(0, channels, tile_channels):
            column = head * channels + min(channel, channels - tile_channels)
            first_sum = second_sum = full(x, 0.0, lanes)
            for row in range(start, stop):
                one = repeat(load(ones, row * heads + head, tile_heads), tile_channels)
                other = repeat(load(others, row * heads + head, tile_heads), tile_channels)
                part = load(x, row * width + column, lanes)
                first_sum += one * part
                second_sum += other * part
                total = one * load(first, column, lanes) + other * load(second, column, lanes)
                store(out, row * width + column, total)
            store(sums, 2 * job.part * width + column, first_sum)
            store(sums, (2 * job.part + 1) * width + column, second_sum)


@_dots.numba
def _dots_compiled(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    rows, (_, heads, channels) = x.size(0), first.shape
    out = empty((rows, heads), x.dtype), empty((rows, heads), x.dtype)
    tiles = tiling(heads, channels, x.itemsize)
    _head_dots(count_parts(x.numel() // 4), x, first, second, *out, rows, *tiles)
    return out


@_gradients.numba
def _gradients_compiled(
    x: Tensor, first: Tensor, second: Tensor, first_grad: Tensor, second_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    parts, tiles = count_parts(x.numel() // 4), tiling(*first.shape[1:], x.itemsize)
    out, sums = empty(x.shape, x.dtype), empty((parts, 2, *first.shape), x.dtype)
    _head_dots_gradients(
        parts, x, first, second, first_grad, second_grad, out, sums, len(x), *tiles
    )
    to_first, to_second = sums.sum(0).unbind()
    return out, to_first, to_second
