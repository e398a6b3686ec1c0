"""Turns a layer's graph arguments into its weight matrices, building them once a graph."""

import warnings
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.checks import check_same_device
from pyg_mer.limits import check_fits_index
from pyg_mer.serw import options
from pyg_mer.serw.prepared import PreparedGraph
from pyg_mer.serw.sampling import looks_sampled
from pyg_mer.serw.walks import walk_weights
from pyg_mer.sparse import Features, Pattern, SparseMatrix
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.pattern import Compressed

Graph: TypeAlias = inputs.Adjacency | PreparedGraph | SparseMatrix


class Needs(NamedTuple):
    """What a layer asks of the weights."""

    heads: int
    variant: str
    add_self_loops: bool
    flow: str


class WeightLookup:
    """Holds a layer's caches. Patterns have their own, as weights may change on a fixed graph."""

    def __init__(self) -> None:
        self.patterns = ContentCache()
        self.weights = ContentCache()

    def __call__(
        self,
        needs: Needs,
        x: Features,
        num_targets: int | None,
        edge_index: Graph,
        edge_weight: Tensor | None,
        edge_serw: Tensor | None,
    ) -> SparseMatrix:
        """`x` belongs to the sources. `num_targets` is None unless the graph is bipartite."""
        shape = (x.shape[-2] if num_targets is None else num_targets, x.shape[-2])
        if isinstance(edge_index, (PreparedGraph, SparseMatrix)):
            if edge_weight is not None or edge_serw is not None:
                raise ValueError("A PreparedGraph holds its own weights: pass none beside it.")
            return _check_prepared(edge_index, needs, shape, x.device)

        if torch.jit.is_tracing():
            raise ValueError(
                "torch.jit.trace would fix the graph and ignore later ones. Use torch.compile, "
                "or pass a PreparedGraph."
            )
        options.check_flow(edge_index, needs.flow)
        if inputs.is_matrix(edge_index):
            inputs.check_matrix_shape(edge_index, shape)
        index, edge_weight, edge_serw = options.read_given_weights(
            edge_index, edge_weight, edge_serw
        )
        check_same_device("edge_index", index.device, "x", x.device)
        dtype = options.read_dtype(None, x)
        if edge_serw is not None:
            return self._given(needs, index, edge_serw, shape, dtype)
        if num_targets is not None:
            raise ValueError(
                "Walks are undefined between two sets of nodes, so a bipartite graph needs "
                "'edge_serw'. Pass weights of shape [num_edges, heads], such as 1 / in-degree."
            )
        return self._derived(needs, index, edge_weight, shape, dtype)

    def _given(
        self,
        needs: Needs,
        edge_index: Tensor,
        edge_serw: Tensor,
        shape: tuple[int, int],
        dtype: torch.dtype,
    ) -> SparseMatrix:
        options.check_heads("edge_serw", edge_serw.size(1), needs.heads)
        edge_serw = edge_serw[:, : needs.heads]
        if torch.compiler.is_compiling():
            parts = _sort_edges(edge_index, shape[0], shape[1], needs.flow, self.patterns.handle)
            pattern = Pattern(shape, Compressed(*parts[:3]), Compressed(*parts[3:]))
            return options.with_heads(pattern, edge_serw, dtype)
        pattern = _pattern(self.patterns, edge_index, shape, needs.flow, add_self_loops=False)
        if edge_serw.requires_grad:
            return options.with_heads(pattern, edge_serw, dtype)
        return self.weights.get(
            [edge_serw],
            (pattern, dtype),
            lambda: options.with_heads(pattern, edge_serw, dtype).for_training(),
        )

    @torch.compiler.disable(reason="Pass 'edge_serw' or a PreparedGraph to compile a full graph.")
    def _derived(
        self,
        needs: Needs,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
    ) -> SparseMatrix:
        pattern = _pattern(self.patterns, edge_index, shape, needs.flow, needs.add_self_loops)

        def derive() -> SparseMatrix:
            if edge_weight is not None:
                inputs.check_weights(edge_weight)
            if needs.flow == "source_to_target" and looks_sampled(edge_index, shape[0]):
                warnings.warn(
                    "'edge_index' is ordered like a batch from NeighborLoader, and weights derived "
                    "on a sample differ from the full graph's. If it is one, apply SERWTransform "
                    "to the full graph and pass the batch's 'edge_serw'.",
                    stacklevel=1,
                )
            graph = options.weighted(pattern, edge_weight)
            return walk_weights(graph, range(needs.heads), needs.variant, dtype)

        if edge_weight is not None and edge_weight.requires_grad:
            return derive()
        matrix = self.weights.get(
            [] if edge_weight is None else [edge_weight],
            (pattern, dtype, needs.variant),
            lambda: derive().for_training(),
            suffices=lambda found: len(found.values) >= needs.heads,
        )
        return matrix.first_heads(needs.heads)


def _check_prepared(
    graph: PreparedGraph | SparseMatrix, needs: Needs, shape: tuple[int, int], device: torch.device
) -> SparseMatrix:
    if isinstance(graph, PreparedGraph):
        for name in ("flow", "variant", "add_self_loops"):
            ours, theirs = getattr(needs, name), getattr(graph, name)
            if theirs not in (None, ours):
                raise ValueError(
                    f"The PreparedGraph has {name}={theirs!r} but the layer has {ours!r}. "
                    "Give both the same."
                )
        graph = graph.matrix
    if graph.shape != shape:
        raise ValueError(
            f"The PreparedGraph has {graph.shape[1]} nodes, but the features call for shape "
            f"{list(shape)}. Prepare it with 'num_nodes' equal to the rows of 'x'."
        )
    check_same_device("edge_index", graph.device, "x", device)
    options.check_heads("edge_index", graph.values.size(0), needs.heads)
    return graph.first_heads(needs.heads)


def _pattern(
    cache: ContentCache, edge_index: Tensor, shape: tuple[int, int], flow: str, add_self_loops: bool
) -> Pattern:
    def build() -> Pattern:
        check_fits_index(max(shape), edge_index.size(1))
        sizes = shape[::-1] if flow == "source_to_target" else shape
        for ids, size in zip(edge_index, sizes, strict=True):
            inputs.check_node_ids(ids, size)
        if add_self_loops:
            looped = options.append_missing_loops(edge_index, shape[0])
            return options.message_pattern(looped, shape, flow)
        return options.message_pattern(edge_index, shape, flow)

    return cache.get([edge_index], (shape, flow, add_self_loops), build)


@torch.library.custom_op("pyg_mer::sort_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _sort_edges(edge_index: Tensor, rows: int, cols: int, flow: str, cache: Tensor) -> list[Tensor]:
    """The checks and the cache as one operator, so that compiled code keeps them."""
    pattern = _pattern(ContentCache.from_handle(cache), edge_index, (rows, cols), flow, False)
    # A compiler may overwrite an operator's results.
    return [part.clone() for part in (*pattern.by_row, *pattern.by_col)]


@_sort_edges.register_fake
def _(edge_index: Tensor, rows: int, cols: int, flow: str, cache: Tensor) -> list[Tensor]:
    edges = edge_index.size(1)
    sizes = (rows + 1, edges, edges, cols + 1, edges, edges)
    return [edge_index.new_empty(size, dtype=torch.int32) for size in sizes]
