"""The one way from a graph to its weight matrices: sort it, weigh it, and remember both."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_mer import devices, inputs
from pyg_mer.compat import is_compiling, is_exporting, is_leaving_torch, needs_gradient, trainable
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import Compressed, use_kernel
from pyg_mer.kernels.primitive import choice
from pyg_mer.limits import FITS_ANYWHERE, check_fits_memory
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.graph import empty_pattern, find_graph
from pyg_mer.serw import stale
from pyg_mer.serw.arguments import NodeSets, check_heads, read_walk_inputs, weight_dtype
from pyg_mer.serw.options import Walks
from pyg_mer.serw.walks import VARIANTS, WalkGraph, adjacency_matrix
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.cache import LayerCache

WEIGHTS_AS_INPUTS = (
    "Pass the 'edge_index' and 'edge_serw' of serw_norm or SERWTransform as inputs. MERGCN takes "
    "'edge_serw' by name, so to trace it, wrap it in a module that does."
)


class EdgeList(NamedTuple):
    """Weights beside their edges, as PyG's `propagate` takes them."""

    edge_index: Tensor
    values: Tensor
    shape: tuple[int, int]
    num_gated: int | None = None  # the caller's edges, if an explainer puts its own gates on them


def build_weights(
    edge_index: Adjacency,
    edge_weight: Tensor | None,
    edge_serw: Tensor | None,
    nodes: NodeSets,
    walks: Walks,
    dtype: torch.dtype | None,
    cache: LayerCache | None,
) -> tuple[Any, int]:
    """One matrix a head, with the targets as rows, and the number of edges before any new loops.

    An exported program that is given `edge_serw` gets an `EdgeList`, and so needs no kernel.
    """
    precomputed, given = False, (edge_index, edge_weight, edge_serw)
    is_list = type(edge_index) is Tensor and edge_index.layout == torch.strided
    if not is_list or edge_weight is not None or edge_serw is not None:
        edge_weight, edge_serw, precomputed = read_walk_inputs(
            edge_index, edge_weight, edge_serw, walks.flow
        )
    if (device := _device_to_leave(*given)) is not None:
        copies: Any = [None if each is None else each.cpu() for each in given]
        matrix, edges = build_weights(copies[0], copies[1], copies[2], nodes, walks, dtype, cache)
        return matrix.kept_on(device), edges
    if precomputed:
        return _given(edge_index, edge_serw, nodes, walks, dtype, cache)
    if not is_exporting():
        if is_compiling():
            return _build_outside_compiler(*given, nodes, walks, dtype, cache)
        return _derived(edge_index, edge_weight, nodes, walks, dtype, cache)
    if is_leaving_torch():
        raise ValueError(
            "ONNX and torch.jit.trace cannot derive walk weights, and would fix the graph. "
            + WEIGHTS_AS_INPUTS
        )
    index, edge_weight = inputs.unpack(edge_index, edge_weight)
    options = list(map(int, walks.lengths)), *walks[1:], weight_dtype(dtype, edge_weight)
    handle = (cache or LayerCache()).handle
    *parts, values = _derive_when_run(
        index, edge_weight, *nodes.shape, nodes.bipartite, *options, choice.kernel, handle
    )
    return SparseMatrix(Pattern.from_tensors(nodes.shape, parts), values), index.size(1)


_build_outside_compiler = torch.compiler.disable(
    build_weights, reason="Pass 'edge_serw' or a PreparedGraph to compile a full graph."
)


def _device_to_leave(edge_index: Adjacency, *weights: Tensor | None) -> torch.device | None:
    """The graph's device, if the host should sort and weigh the graph for it."""
    like = edge_index if isinstance(edge_index, Tensor) else edge_index.storage.col()
    if like.is_cpu or is_compiling() or is_exporting():
        return None
    is_small = (
        choice.kernel == "auto" and inputs.count_edges(edge_index) < devices.FEWEST_EDGES_WALKED
    )
    if not devices.is_supported(like) or (is_small and not needs_gradient(edge_index, *weights)):
        return like.device
    return None


def _given(
    edge_index: Adjacency,
    edge_serw: Any,
    nodes: NodeSets,
    walks: Walks,
    dtype: torch.dtype | None,
    cache: LayerCache | None,
) -> tuple[SparseMatrix | EdgeList, int]:
    heads, looped = len(walks.lengths), walks.add_self_loops and not nodes.bipartite
    if is_exporting():
        index = inputs.plain_index(edge_index)
        check_heads("edge_serw", edge_serw.size(1), heads)
        return EdgeList(index.long(), edge_serw.to(dtype), nodes.shape), index.size(1)
    graph, values = find_graph(edge_index, nodes.shape, walks.flow, Loops.KEEP, cache)
    edge_serw, pattern = edge_serw if values is None else values, graph.pattern
    if edge_serw.dim() != 2 or edge_serw.size(1) < heads:
        inputs.check_per_edge("edge_serw", edge_serw, pattern.col[None], dims=2)
        check_heads("edge_serw", edge_serw.size(1), heads)
    dtype = weight_dtype(dtype, edge_serw)
    if looped and is_compiling() and values is None and cache is not None:
        ptr = stale.with_checked_edges(
            inputs.plain_index(edge_index), pattern.by_row.ptr, edge_serw.detach(), walks.flow
        )
        pattern = Pattern(
            pattern.shape, Compressed(ptr, pattern.col, pattern.by_row.order), pattern.by_col
        )

    def sort(edge_serw: Tensor) -> SparseMatrix:
        first = edge_serw if edge_serw.size(1) == heads else edge_serw[:, :heads]
        learned = first.requires_grad
        matrix = SparseMatrix(pattern, graph.sort(first).to(dtype), reused=not learned)
        if is_compiling():
            return matrix
        inputs.check_finite("edge_serw", matrix.values)
        if looped:
            index = inputs.unpack(edge_index, None)[0]
            stale.check_loops(index, pattern.by_row.ptr)
            stale.check_marks(index, first, nodes.shape[0], walks.flow)
        elif walks.add_self_loops:
            stale.check_sides(inputs.unpack(edge_index, None)[0], first, walks.flow)
        return matrix

    key = "given", dtype, heads, walks.add_self_loops, nodes.bipartite
    return graph.derive(key, sort, edge_serw), graph.num_given_edges


def check_walks_fit(nodes: int, entries: int, heads: int, dtype: torch.dtype, device: Any) -> None:
    if (size := entries * (32 + heads * dtype.itemsize) + nodes * heads * 16) > FITS_ANYWHERE:
        cause = f"'heads' is {heads} on a graph of {nodes} nodes and {entries} edges"
        check_fits_memory(
            size, device, cause, "Use fewer heads, or number the nodes consecutively."
        )


def _derived(
    edge_index: Adjacency,
    edge_weight: Tensor | None,
    nodes: NodeSets,
    walks: Walks,
    dtype: torch.dtype | None,
    cache: LayerCache | None,
) -> tuple[SparseMatrix, int]:
    heads, looped = len(walks.lengths), walks.add_self_loops and not nodes.bipartite
    loops = Loops.APPEND if looped else Loops.KEEP
    graph, values = find_graph(edge_index, nodes.shape, walks.flow, loops, cache)
    edge_weight, pattern = edge_weight if values is None else values, graph.pattern
    dtype = dtype or weight_dtype(None, edge_weight)

    def derive(edge_weight: Tensor | None = None) -> SparseMatrix:
        entries = pattern.by_row.other
        check_walks_fit(max(nodes.shape), entries.size(0), heads, dtype, entries.device)
        adjacency = adjacency_matrix(pattern, edge_weight)
        if nodes.bipartite:  # Walks alternate between the sides.
            adjacency = adjacency.on_both_sides()
        walked = WalkGraph(adjacency, dtype, dead_ends=not looped or edge_weight is not None)
        weights = VARIANTS[walks.variant](walked, walks.lengths)
        weights = weights[: entries.size(0)].clone() if nodes.bipartite else weights
        return SparseMatrix(pattern, weights, reused=not weights.requires_grad)

    tensors = [] if edge_weight is None else [edge_weight]
    # A layer's lengths count up from 0, so the weights of one with more heads serve it too.
    widest: list[SparseMatrix] = graph.derive(
        ("walks", dtype, walks.variant, nodes.bipartite), lambda *given: [derive(*given)], *tensors
    )
    if widest[0].heads < heads:
        with trainable():
            widest[0] = derive(*(each.detach() for each in tensors))
    return widest[0].first_heads(heads), graph.num_given_edges


@torch.library.custom_op(
    "pyg_mer::walk_weights", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
def _derive_when_run(
    edge_index: Tensor, edge_weight: Tensor | None, targets: int, sources: int, bipartite: bool,
    lengths: list[int], variant: str, add_self_loops: bool, flow: str,
    dtype: torch.dtype, kernel: str, cache: Tensor,
) -> list[Tensor]:  # fmt: skip
    """An exported program derives the weights of whichever graph it is given."""
    nodes = NodeSets((targets, sources), bipartite)
    walks, kept = Walks(lengths, variant, add_self_loops, flow), LayerCache.from_handle(cache)
    with use_kernel(kernel), torch.no_grad():
        matrix, _ = _derived(edge_index, edge_weight, nodes, walks, dtype, kept)
        return [*matrix.pattern.copied_tensors(), matrix.values.clone()]


@_derive_when_run.register_fake
def _(edge_index: Tensor, _weight: Tensor | None, *options: Any) -> list[Tensor]:
    (targets, sources, bipartite), walks, dtype = options[:3], Walks(*options[3:7]), options[7]
    loops = Loops.APPEND if walks.add_self_loops and not bipartite else Loops.KEEP
    parts = empty_pattern(edge_index, targets, sources, walks.flow, loops)
    return [*parts, edge_index.new_empty(parts[1].size(0), len(walks.lengths), dtype=dtype)]
