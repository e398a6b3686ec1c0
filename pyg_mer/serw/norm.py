"""Walk weights and entropy rates as functions of a graph."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.utils import softmax

from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import (
    Adjacency,
    Edges,
    check_matrix_flow,
    check_matrix_shape,
    is_matrix,
    read_edges,
    unpack,
)
from pyg_mer.nn.edges import Loops, with_loops
from pyg_mer.nn.graph import find_graph
from pyg_mer.serw.arguments import read_node_sets, weight_dtype
from pyg_mer.serw.builder import build_weights, check_walks_fit
from pyg_mer.serw.options import Walks, check_walk, read_lengths
from pyg_mer.serw.stale import mark_edges_
from pyg_mer.serw.walks import WalkGraph, adjacency_matrix


def serw_norm(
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
) -> tuple[Tensor, Tensor]:
    """Computes the weights of sub-maximal entropy-rate random walks (Deng 2021, chapter 4).

    Head `t` weighs each neighbour by the number of walks of length `t` that go on from it.
    Gradients reach `edge_weight`.

    Args:
        edge_index: The graph, in any supported format.
        edge_weight: Non-negative weights `[E]`. Parallel edges add up.
        num_nodes: The number of nodes. Give it if the last nodes may be isolated. A pair, one
            count for each row of `edge_index`, makes the graph bipartite: walks then alternate
            between the two sets along edges in either direction, and no loops are added.
        heads: The number of heads; they get the walk lengths 0 to `heads - 1`.
        variant: `"rw"`, `"sym"` or `"unnorm"`: how the graph is normalised before counting.
            Or `"mixed"` for heads of several kinds, among which a length picks by number.
        add_self_loops: Append a loop to every node that has none. It weighs the mean of the
            node's edges.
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
    check_walk(variant, flow)
    options = Walks(read_lengths(heads, walk_lengths, variant), variant, add_self_loops, flow)
    nodes = read_node_sets(edge_index, num_nodes, flow)
    if is_matrix(edge_index):
        check_matrix_flow(flow)
        check_matrix_shape(edge_index, nodes.shape)
    edge_index, edge_weight = unpack(edge_index, edge_weight)
    if edge_weight is not None and edge_weight.dim() > 1:
        raise ValueError(
            "The sparse 'edge_index' holds a vector for each edge. Give it one weight an edge."
        )
    dtype = weight_dtype(dtype, edge_weight)
    weights, edges = build_weights(edge_index, edge_weight, None, nodes, options, dtype, None)
    if len(weights.values) > edges:
        looped = with_loops(edge_index, nodes.shape, Loops.APPEND)[0]
        edge_index = torch.cat([edge_index, looped[edges:].expand(2, -1)], dim=1)
    edge_serw = weights.pattern.unsort(weights.values)
    mark_edges_(edge_index, edge_serw, flow, nodes.bipartite)
    return edge_index, edge_serw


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
        >>> entropy_rate(triangle, walk_lengths=[0, torch.inf], add_self_loops=False)  # log 2
        tensor([0.6931, 0.6931], dtype=torch.float64)
    """
    lengths = read_lengths(heads, walk_lengths, "unnorm")
    index, weight, size = read_edges(edge_index, edge_weight, num_nodes)
    check_walks_fit(size, index.size(1), len(lengths), torch.float64, index.device)
    loops = Loops.APPEND if add_self_loops else Loops.KEEP
    pattern = find_graph(index, (size, size), "source_to_target", loops, None)[0].pattern
    adjacency = adjacency_matrix(pattern, weight)
    WalkGraph(adjacency, torch.float64).check_undirected("The entropy rate")
    # A step is a choice among nodes, so parallel edges are merged.
    edges = Edges(torch.stack([pattern.row, pattern.col]), adjacency.values, size)
    adjacency = undirected_adjacency(edges, torch.float64, keep_loops=True)
    graph = WalkGraph(adjacency, torch.float64)
    _, component = connected_components(adjacency)
    share = component.bincount()[component].double() / size

    def rate(log_counts: Tensor) -> Tensor:
        steps = graph.transitions(log_counts[:, None])[:, 0]
        # The walk is reversible, and its stationary distribution is proportional to c * (A c).
        stationary = softmax(graph.log_powers(log_counts, 2).sum(1), component)
        return (share * stationary) @ adjacency.with_values(torch.special.entr(steps)).row_sums()

    return torch.stack([rate(logs) for logs in graph.log_counts(lengths).unbind(1)])
