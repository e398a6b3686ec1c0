"""A graph that is checked, sorted and weighted once."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_mer.inputs import Adjacency, count_nodes, read_edges
from pyg_mer.serw import options
from pyg_mer.serw.norm import read_adjacency
from pyg_mer.serw.walks import walk_weights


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
        num_nodes: int | None = None,
        *,
        heads: int | None = None,
        variant: str = "rw",
        add_self_loops: bool = True,
        flow: str = "source_to_target",
        dtype: torch.dtype | None = None,
        walk_lengths: Sequence[float] | None = None,
        edge_serw: Tensor | None = None,
    ) -> None:
        options.check_walk(variant, flow)
        options.check_flow(edge_index, flow)
        index, edge_weight, edge_serw = options.read_given_weights(
            edge_index, edge_weight, edge_serw
        )
        given = edge_weight if edge_serw is None else edge_serw
        if given is not None and given.requires_grad:
            raise ValueError(
                "A PreparedGraph holds copies, which no gradient passes through. Detach the "
                "weights, or pass them to the layer with a plain 'edge_index'."
            )
        dtype = options.read_dtype(dtype, given)
        edges = read_edges(index, edge_weight, count_nodes(edge_index, num_nodes))
        if edge_serw is None:
            lengths = options.read_lengths(heads, walk_lengths, variant)
            _, adjacency = read_adjacency(edges, add_self_loops, flow)
            matrix = walk_weights(adjacency, lengths, variant, dtype)
        else:
            options.check_heads("edge_serw", edge_serw.size(1), heads or 1)
            pattern = options.message_pattern(index, (edges.num_nodes, edges.num_nodes), flow)
            matrix = options.with_heads(pattern, edge_serw[:, :heads], dtype)
        self.matrix = matrix.for_training()
        self.flow = flow
        # Given weights suit any layer.
        self.variant = variant if edge_serw is None else None
        self.add_self_loops = add_self_loops if edge_serw is None else None

    @torch.inference_mode(False)
    def to(self, device: torch.device | str) -> "PreparedGraph":
        """Returns the graph on another device."""
        moved = copy.copy(self)
        moved.matrix = self.matrix.to(device).for_training()
        return moved

    def __repr__(self) -> str:
        heads, num_edges = self.matrix.values.shape
        return f"PreparedGraph(num_nodes={self.matrix.shape[0]}, {num_edges=}, {heads=})"
