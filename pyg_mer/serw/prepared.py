"""A graph that is checked, sorted and weighted once."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_mer.checks import check_same_device
from pyg_mer.compat import is_leaving_torch
from pyg_mer.inputs import Adjacency
from pyg_mer.serw.arguments import (
    NodeSets,
    check_heads,
    read_node_sets,
    read_walk_inputs,
    weight_dtype,
)
from pyg_mer.serw.builder import WEIGHTS_AS_INPUTS, build_weights
from pyg_mer.serw.options import Walks, check_walk, read_lengths
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.cache import LayerCache


class PreparedGraph:
    """A graph with its walk weights, to pass to `SERWConv` or `MERGCN` as `edge_index`.

    It owns checked copies of everything, so later writes to the arguments do not reach it. A
    layer then has nothing to check or compare, and a step on dense features reads no value on
    the host, as capturing a CUDA graph requires.

    The other arguments are those of `serw_norm`. A layer must have the same `variant`,
    `add_self_loops` and `flow`.

    Args:
        edge_serw: Precomputed weights `[E, heads]`, used as given, with no loops added.

    Example:
        >>> PreparedGraph(torch.tensor([[0, 1], [1, 0]]), num_nodes=3, heads=8)
        PreparedGraph(num_nodes=3, num_edges=5, heads=8)
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        num_nodes: int | tuple[int, int] | None = None,
        *,
        heads: int | None = None,
        variant: str = "rw",
        add_self_loops: bool = True,
        flow: str = "source_to_target",
        dtype: torch.dtype | None = None,
        walk_lengths: Sequence[float] | None = None,
        edge_serw: Tensor | None = None,
    ) -> None:
        check_walk(variant, flow)
        precomputed = read_walk_inputs(edge_index, edge_weight, edge_serw, flow)[2]
        if precomputed:
            if walk_lengths is not None:
                raise ValueError("'edge_serw' is used as given, so pass no 'walk_lengths' with it.")
            heads = heads or max(edge_index.size(2) if edge_serw is None else edge_serw.size(1), 1)
        walks = Walks(read_lengths(heads, walk_lengths, variant), variant, add_self_loops, flow)
        nodes, dtype = (
            read_node_sets(edge_index, num_nodes, flow),
            dtype and weight_dtype(dtype, None),
        )
        matrix, self.num_given_edges = build_weights(
            edge_index, edge_weight, edge_serw, nodes, walks, dtype, None
        )
        if matrix.values.requires_grad:
            raise ValueError(
                "A PreparedGraph holds copies, which no gradient passes through. Detach the "
                "weights, or pass them to the layer with a plain 'edge_index'."
            )
        self.matrix: SparseMatrix = matrix.for_training()
        # What a layer must agree with. Given weights suit any variant.
        self.options: dict[str, object] = {"flow": flow}
        if not precomputed:
            self.options["variant"] = variant
            if not nodes.bipartite:
                self.options["add_self_loops"] = add_self_loops

    @torch.inference_mode(False)
    def to(self, device: torch.device | str, non_blocking: bool = False) -> "PreparedGraph":
        """Returns the graph on another device. `non_blocking` is for `Data.to`, and unused."""
        moved = copy.copy(self)
        moved.matrix = self.matrix.to(torch.device(device)).for_training()
        return moved

    def __repr__(self) -> str:
        num_edges, heads = self.matrix.values.shape
        targets, sources = self.matrix.shape
        num_nodes = targets if targets == sources else (sources, targets)
        return f"PreparedGraph({num_nodes=}, {num_edges=}, {heads=})"


class _Found(PreparedGraph):
    """What a layer prepared for itself, which may need a gradient."""

    def __init__(self, matrix: Any, num_given_edges: int) -> None:
        self.matrix, self.num_given_edges, self.options = matrix, num_given_edges, {}


def prepare(
    x: Features,
    nodes: NodeSets,
    edge_index: Adjacency | PreparedGraph,
    edge_weight: Tensor | None,
    edge_serw: Tensor | None,
    walks: Walks,
    cache: LayerCache,
) -> PreparedGraph:
    """A layer's graph. `x` belongs to the sources."""
    if isinstance(edge_index, PreparedGraph):
        if edge_weight is not None or edge_serw is not None:
            raise ValueError("A PreparedGraph holds its own weights: pass none beside it.")
        if not isinstance(edge_index, _Found):
            _check_suits(edge_index, walks, nodes.shape, x.device)
        return edge_index
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    graph = _Found(*build_weights(edge_index, edge_weight, edge_serw, nodes, walks, dtype, cache))
    if graph.matrix.values.device != x.device:
        check_same_device("edge_index", graph.matrix.values.device, "x", x.device)
    return graph


def _check_suits(
    graph: PreparedGraph, walks: Walks, shape: tuple[int, int], device: torch.device
) -> None:
    if is_leaving_torch():
        raise ValueError(
            f"ONNX and torch.jit.trace cannot hold a PreparedGraph. {WEIGHTS_AS_INPUTS}"
        )
    for name, theirs in graph.options.items():
        if theirs != (ours := getattr(walks, name)):
            raise ValueError(
                f"The PreparedGraph has {name}={theirs!r} but the layer has {ours!r}. "
                "Give both the same."
            )
    if graph.matrix.shape != shape:
        raise ValueError(
            f"The PreparedGraph has {graph.matrix.shape[1]} nodes that send and "
            f"{graph.matrix.shape[0]} that receive, but the features call for {shape[1]} and "
            f"{shape[0]}. Prepare it with 'num_nodes' equal to the rows of 'x', or for a pair of "
            "features with a pair."
        )
    check_same_device("edge_index", graph.matrix.device, "x", device)
    check_heads("edge_index", graph.matrix.heads, len(walks.lengths))
