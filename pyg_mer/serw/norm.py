"""Walk weights and entropy rates as functions of a graph."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from pyg_mer.graph.components import connected_components
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges, read_edges
from pyg_mer.serw import options
from pyg_mer.serw.walks import WalkGraph, walk_weights
from pyg_mer.sparse import SparseMatrix


def read_adjacency(edges: Edges, add_self_loops: bool, flow: str) -> tuple[Tensor, SparseMatrix]:
    """The edges, with any missing loops appended, and their adjacency matrix."""
    edge_index, edge_weight, num_nodes = edges
    if add_self_loops:
        edge_index = options.append_missing_loops(edge_index, num_nodes)
    pattern = options.message_pattern(edge_index, (num_nodes, num_nodes), flow)
    return edge_index, options.weighted(pattern, edge_weight)


def serw_norm(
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
) -> tuple[Tensor, Tensor]:
    """Computes the weights of sub-maximal entropy-rate random walks (Deng 2021, chapter 4).

    Head `t` weighs each neighbour by the number of walks of length `t` that go on from it.
    Gradients reach `edge_weight`.

    Args:
        edge_index: The graph, in any supported format.
        edge_weight: Non-negative weights `[E]`. Parallel edges add up.
        num_nodes: The number of nodes. Give it if the last nodes may be isolated.
        heads: The number of heads; they get the walk lengths 0 to `heads - 1`.
        variant: `"rw"`, `"sym"` or `"unnorm"`: how the graph is normalised before counting.
        add_self_loops: Append a loop of weight 1 to every node that has none.
        flow: The direction of messages, as in the layer that will use the weights.
        dtype: The dtype of the result: by default float32, or float64 if `edge_weight` is.
        walk_lengths: One length a head, in place of `heads`. `math.inf` gives the
            maximal-entropy walk, for `"unnorm"` on an undirected graph.

    Returns:
        A plain `edge_index`, with the given edges in place and new loops after them, and the
        weights `[E, heads]`.

    Example:
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> edge_index, edge_serw = serw_norm(path, heads=2, variant="unnorm")
        >>> edge_serw[edge_index[1] == 0]
        tensor([[0.5000, 0.6000],
                [0.5000, 0.4000]])
    """
    options.check_walk(variant, flow)
    options.check_flow(edge_index, flow)
    lengths = options.read_lengths(heads, walk_lengths, variant)
    edges = read_edges(edge_index, edge_weight, num_nodes)
    dtype = options.read_dtype(dtype, edges.edge_weight)
    edge_index, adjacency = read_adjacency(edges, add_self_loops, flow)
    weights = walk_weights(adjacency, lengths, variant, dtype)
    return edge_index, weights.pattern.unsort(weights.values).t().contiguous()


@torch.no_grad()
def entropy_rate(
    edge_index: Adjacency,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    heads: int | None = None,
    add_self_loops: bool = True,
    walk_lengths: Sequence[float] | None = None,
) -> Tensor:
    """Computes the entropy rate, in nats a step, of `"unnorm"` walks on an undirected graph.

    The walk starts at a uniformly drawn node, so each component counts by its share of the nodes.
    The arguments are those of `serw_norm`.

    Returns:
        One float64 rate a walk length.

    Example:
        >>> triangle = torch.tensor([[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 0, 2]])
        >>> entropy_rate(triangle, walk_lengths=[0, math.inf], add_self_loops=False)  # log 2
        tensor([0.6931, 0.6931], dtype=torch.float64)
    """
    lengths = options.read_lengths(heads, walk_lengths, "unnorm")
    edges = read_edges(edge_index, edge_weight, num_nodes)
    edge_index, adjacency = read_adjacency(edges, add_self_loops, "source_to_target")
    WalkGraph(adjacency).check_undirected("The entropy rate")
    # A step is a choice among nodes, so parallel edges are merged.
    edges = Edges(edge_index, adjacency.pattern.unsort(adjacency.values), edges.num_nodes)
    adjacency = undirected_adjacency(edges, torch.float64, keep_loops=True)
    graph = WalkGraph(adjacency)
    _, component = connected_components(adjacency)
    share = component.bincount()[component].double() / edges.num_nodes

    def rate(length: float) -> Tensor:
        if length == math.inf:
            log_counts = graph.log_maximal_counts()
        else:
            log_counts, _ = next(itertools.islice(graph.log_counts(), int(length), None))
        transitions, longer = graph.step(log_counts)
        # The walk is reversible, and its stationary distribution is proportional to c * (A c).
        stationary = softmax((log_counts + longer).nan_to_num(neginf=0), component)
        return (share * stationary) @ graph.row_sums(torch.special.entr(transitions))

    return torch.stack([rate(length) for length in lengths])
