"""The one way from a graph to its weight matrices: sort it, weigh it, and remember both."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer import inputs
from pyg_mer.graph.messages import Loops, message_pattern, new_pattern
from pyg_mer.limits import check_fits_memory
from pyg_mer.serw.arguments import GivenGraph, Sides, check_heads
from pyg_mer.serw.options import Walks
from pyg_mer.serw.walks import VARIANTS, WalkGraph, mean_weights
from pyg_mer.sparse import Pattern, SparseMatrix, use_kernel
from pyg_mer.sparse.backends import choice, needs_gradient
from pyg_mer.sparse.cache import NO_CACHE, ContentCache
from pyg_mer.sparse.unsorted import UnsortedMatrix, UnsortedPattern, is_exporting, is_leaving_torch

WEIGHTS_AS_INPUTS = (
    "Pass the 'edge_index' and 'edge_serw' of serw_norm or SERWTransform as inputs. MERGCN takes "
    "'edge_serw' by name, so to trace it, wrap it in a module that does."
)


def check_walks_fit(
    edge_index: Tensor, nodes: int, heads: int, looped: bool, dtype: torch.dtype
) -> None:
    edges = edge_index.size(1)
    check_fits_memory(
        (edges + nodes * looped) * (32 + heads * dtype.itemsize) + nodes * heads * 16,
        edge_index.device,
        f"'heads' is {heads} on a graph of {nodes} nodes and {edges} edges",
        "Use fewer heads, or number the nodes consecutively.",
    )


def adjacency_matrix(pattern: Pattern, edge_weight: Tensor | None) -> SparseMatrix:
    """In float64. An appended loop, which `edge_weight` lacks, weighs its node's mean."""
    if edge_weight is None:
        return SparseMatrix(pattern, torch.ones_like(pattern.col, dtype=torch.float64))
    inputs.check_weights(edge_weight)
    if not (num_loops := len(pattern.col) - len(edge_weight)):
        return SparseMatrix(pattern, pattern.sort(edge_weight.double()))
    weight = pattern.sort(pad(edge_weight.double(), (0, num_loops), value=-1))
    means = mean_weights((pattern.row, pattern.col), weight.where(weight >= 0, 0), pattern.shape[0])
    return SparseMatrix(pattern, weight.where(weight >= 0, means.index_select(0, pattern.col)))


def build_weights(
    graph: GivenGraph, sides: Sides, walks: Walks, dtype: torch.dtype, cache: ContentCache
) -> SparseMatrix:
    """One matrix a head, with the targets as rows. `cache` keeps structure and weights apart."""
    if graph.edge_serw is not None:
        return _given(graph.edge_index, graph.edge_serw, sides, walks, dtype, cache)
    if not is_exporting():
        return _derived(graph.edge_index, graph.edge_weight, sides, walks, dtype, cache)
    if is_leaving_torch():
        raise ValueError(
            "ONNX and torch.jit.trace cannot derive walk weights, and would fix the graph. "
            + WEIGHTS_AS_INPUTS
        )
    options = (list(map(int, walks.lengths)), *walks[1:], dtype, choice.kernel, cache.handle)
    *structure, values = _derive_when_run(graph.edge_index, graph.edge_weight, *sides, *options)
    return SparseMatrix(Pattern.from_tensors(sides.shape, structure), values)


def _kept(build: Callable[..., SparseMatrix], cache: ContentCache) -> Callable[..., SparseMatrix]:
    return build if cache is NO_CACHE else lambda *tensors: build(*tensors).for_training()


def _check_order(given: SparseMatrix, variant: str) -> None:
    """Refuses weights that are exactly this graph's own, but lie on other edges."""
    heads = min(given.heads, 4)
    graph = WalkGraph(adjacency_matrix(given.pattern, None), given.dtype)
    ours, theirs = VARIANTS[variant](graph, range(heads)), given.values[:, :heads]
    close = functools.partial(torch.allclose, rtol=1e-5, atol=0)
    if close(ours, theirs) or not torch.allclose(ours.mean(0), theirs.mean(0), rtol=1e-3):
        return
    if close(ours.sort(0).values, theirs.sort(0).values):
        raise ValueError(
            "'edge_serw' holds this graph's weights on the wrong edges. Apply SERWTransform after "
            "coalesce(), sort_edge_index and GCNNorm, which move the edges and not the weights, "
            "and give it the layer's 'flow'."
        )


def _given(
    edge_index: Tensor,
    edge_serw: Tensor,
    sides: Sides,
    walks: Walks,
    dtype: torch.dtype,
    cache: ContentCache,
) -> SparseMatrix:
    heads = len(walks.lengths)
    check_heads("edge_serw", edge_serw.size(1), heads)
    if is_exporting():
        target = int(walks.flow == "source_to_target")
        unsorted: Any = UnsortedPattern(edge_index[target], edge_index[1 - target], sides.shape)
        return UnsortedMatrix(unsorted, edge_serw[:, :heads].to(dtype))
    loops = Loops.CHECK if sides.gain_loops(walks) else Loops.KEEP
    pattern = message_pattern(edge_index, sides.shape, walks.flow, loops, cache)

    def sort(edge_serw: Tensor) -> SparseMatrix:
        values = pattern.sort(edge_serw[:, :heads]).to(dtype).contiguous()
        if not torch.compiler.is_compiling():
            inputs.check_finite("edge_serw", values)
            # A pipeline that moves edges moves those of every graph, so one graph tells.
            if loops == Loops.CHECK:
                given = SparseMatrix(pattern, values.detach())
                cache.once("order of weights", lambda: _check_order(given, walks.variant))
        return SparseMatrix(pattern, values)

    if torch.compiler.is_compiling() or needs_gradient(edge_serw):
        return sort(edge_serw)
    return cache.get("weights", [edge_serw], (pattern, dtype, heads), _kept(sort, cache))


@torch.compiler.disable(reason="Pass 'edge_serw' or a PreparedGraph to compile a full graph.")
def _derived(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    sides: Sides,
    walks: Walks,
    dtype: torch.dtype,
    cache: ContentCache,
) -> SparseMatrix:
    heads, looped = len(walks.lengths), sides.gain_loops(walks)
    check_walks_fit(edge_index, max(sides.shape), heads, looped, dtype)
    loops = Loops.APPEND if looped else Loops.KEEP
    pattern = message_pattern(edge_index, sides.shape, walks.flow, loops, cache)

    def derive(edge_weight: Tensor | None = None) -> SparseMatrix:
        adjacency = adjacency_matrix(pattern, edge_weight)
        if sides.bipartite:  # Walks alternate between the sides.
            adjacency = adjacency.on_both_sides()
        graph = WalkGraph(adjacency, dtype, dead_ends=not looped or edge_weight is not None)
        values = VARIANTS[walks.variant](graph, walks.lengths)
        return SparseMatrix(
            pattern, values[: len(pattern.col)].clone() if sides.bipartite else values
        )

    if needs_gradient(edge_weight):
        return derive(edge_weight)
    tensors = [] if edge_weight is None else [edge_weight]
    options = (pattern, dtype, walks.variant, sides.bipartite)
    # A layer's lengths count up from 0, so the weights of one with more heads serve it too.
    found = cache.get("weights", tensors, options, _kept(derive, cache), lambda m: m.heads >= heads)
    return found.first_heads(heads)


@torch.library.custom_op(
    "pyg_mer::walk_weights", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
def _derive_when_run(
    edge_index: Tensor, edge_weight: Tensor | None, targets: int, sources: int, bipartite: bool,
    lengths: list[int], variant: str, add_self_loops: bool, flow: str,
    dtype: torch.dtype, kernel: str, cache: Tensor,
) -> list[Tensor]:  # fmt: skip
    """An exported program derives the weights of whichever graph it is given."""
    sides, walks = Sides(targets, sources, bipartite), Walks(lengths, variant, add_self_loops, flow)
    with use_kernel(kernel), torch.no_grad():
        kept = ContentCache.from_handle(cache)
        matrix = _derived(edge_index, edge_weight, sides, walks, dtype, kept)
        return [*matrix.pattern.copied_tensors(), matrix.values.clone()]


@_derive_when_run.register_fake
def _(edge_index: Tensor, _weight: Tensor | None, *options: Any) -> list[Tensor]:
    sides, walks, dtype = Sides(*options[:3]), Walks(*options[3:7]), options[7]
    loops = Loops.APPEND if sides.gain_loops(walks) else Loops.KEEP
    structure = new_pattern(edge_index, *sides.shape, walks.flow, loops)
    return [*structure, edge_index.new_empty(structure[1].size(0), len(walks.lengths), dtype=dtype)]
