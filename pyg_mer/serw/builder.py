"""The one way from a graph to its weight matrices: read it, sort it, weigh it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.graph.messages import message_pattern
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import check_fits_memory
from pyg_mer.serw.options import Walks
from pyg_mer.serw.walks import walk_weights
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.backends import needs_gradient
from pyg_mer.sparse.cache import NO_CACHE, ContentCache


class GivenGraph(NamedTuple):
    """A plain index, with raw weights, precomputed ones or neither."""

    edge_index: Tensor
    edge_weight: Tensor | None
    edge_serw: Tensor | None


def read_graph(
    edge_index: Adjacency, edge_weight: Tensor | None, edge_serw: Tensor | None, flow: str
) -> GivenGraph:
    """Checks types and shapes. Contents are checked when they are first built on."""
    if inputs.is_matrix(edge_index):
        if flow != "source_to_target":
            raise ValueError(
                "flow='target_to_source' cannot go with a sparse matrix, whose rows are always "
                "the targets. Transpose the matrix and use the default flow."
            )
        if edge_serw is not None:
            raise ValueError(
                "'edge_serw' cannot go with a sparse matrix, which has its own order of edges. "
                "Store the weights as the matrix's values, for example with "
                "ToSparseTensor(attr='edge_serw')."
            )
    edge_index, values = inputs.unpack(edge_index, edge_weight)
    if edge_serw is None and values is not None and values.dim() > 1:
        values, edge_serw = None, values
    if edge_serw is None:
        return GivenGraph(edge_index, values, None)
    inputs.check_per_edge("edge_serw", edge_serw, edge_index, dims=2)
    if values is not None and values.requires_grad:
        raise ValueError(
            "'edge_weight' needs a gradient, but 'edge_serw' replaces it. Pass one of them."
        )
    return GivenGraph(edge_index, None, edge_serw)


def weight_dtype(dtype: torch.dtype | None, like: Tensor | SparseMatrix | None) -> torch.dtype:
    """The given dtype, or else float32 unless `like` is float64: less would lose small weights."""
    if dtype is None:
        return torch.float64 if like is not None and like.dtype == torch.float64 else torch.float32
    if not dtype.is_floating_point:
        raise TypeError(f"'dtype' must be a floating-point type, but is {dtype}.")
    return dtype


def check_heads(name: str, available: int, heads: int) -> None:
    if available < heads:
        raise ValueError(
            f"'{name}' has weights for {available} heads, but {heads} are needed. "
            f"Compute them with heads={heads}."
        )


def adjacency_matrix(pattern: Pattern, edge_weight: Tensor | None) -> SparseMatrix:
    """In float64. Appended loops, which `edge_weight` lacks, weigh 1."""
    if edge_weight is None:
        return SparseMatrix(pattern, torch.ones_like(pattern.col, dtype=torch.float64))
    inputs.check_weights(edge_weight)
    ones = edge_weight.new_ones(len(pattern.col) - len(edge_weight))
    return SparseMatrix(pattern, pattern.sort(torch.cat([edge_weight, ones])).double())


def _kept(build: Callable[..., SparseMatrix], cache: ContentCache) -> Callable[..., SparseMatrix]:
    return build if cache is NO_CACHE else lambda *tensors: build(*tensors).for_training()


def build_weights(
    graph: GivenGraph, shape: tuple[int, int], walks: Walks, dtype: torch.dtype, cache: ContentCache
) -> SparseMatrix:
    """One matrix a head, with the targets as rows. `cache` keeps structure and weights apart."""
    if graph.edge_serw is None:
        return _derived(graph.edge_index, graph.edge_weight, shape, walks, dtype, cache)
    heads = len(walks.lengths)
    check_heads("edge_serw", graph.edge_serw.size(1), heads)
    pattern = message_pattern(graph.edge_index, shape, walks.flow, False, cache)

    def sort(edge_serw: Tensor) -> SparseMatrix:
        return SparseMatrix(pattern, pattern.sort(edge_serw[:, :heads]).to(dtype).contiguous())

    if torch.compiler.is_compiling() or needs_gradient(graph.edge_serw):
        return sort(graph.edge_serw)
    return cache.get("weights", [graph.edge_serw], (pattern, dtype, heads), _kept(sort, cache))


@torch.compiler.disable(reason="Pass 'edge_serw' or a PreparedGraph to compile a full graph.")
def _derived(
    edge_index: Tensor,
    edge_weight: Tensor | None,
    shape: tuple[int, int],
    walks: Walks,
    dtype: torch.dtype,
    cache: ContentCache,
) -> SparseMatrix:
    heads, nodes = len(walks.lengths), shape[0]
    entries = edge_index.size(1) + nodes * walks.add_self_loops
    check_fits_memory(
        entries * (32 + heads * dtype.itemsize) + nodes * heads * 16,
        edge_index.device,
        f"'heads' is {heads} on a graph of {nodes} nodes and {edge_index.size(1)} edges",
        "Use fewer heads, or number the nodes consecutively.",
    )
    pattern = message_pattern(edge_index, shape, walks.flow, walks.add_self_loops, cache)

    def derive(edge_weight: Tensor | None = None) -> SparseMatrix:
        adjacency = adjacency_matrix(pattern, edge_weight)
        return walk_weights(adjacency, walks.lengths, walks.variant, dtype)

    if needs_gradient(edge_weight):
        return derive(edge_weight)
    # A layer's lengths count up from 0, so the weights of one with more heads serve it too.
    tensors, options = [] if edge_weight is None else [edge_weight], (pattern, dtype, walks.variant)
    found = cache.get(
        "weights", tensors, options, _kept(derive, cache), lambda found: found.heads >= heads
    )
    return found.first_heads(heads)
