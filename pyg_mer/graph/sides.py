"""What the undirected adjacency matrix forgets: the direction of edges, and a graph's two sides."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_mer import inputs
from pyg_mer.inputs import Adjacency, Edges
from pyg_mer.sparse import SparseMatrix


def may_be_one_set(graph: Adjacency, sizes: tuple[int, int]) -> bool:
    """Whether these may be sizes that PyG or SciPy inferred from the largest ids of one set.

    PyG does that to a sorted `EdgeIndex`. Otherwise the sizes of one set are nearly equal, unless
    no id is both a source and a target.
    """
    index = inputs.unpack(graph, None)[0]
    if index.numel() == 0 or (index.amax(1) + 1).tolist() != list(sizes):
        return False
    is_sorted = isinstance(graph, EdgeIndex) and graph.is_sorted
    return is_sorted or max(sizes) < 2 * min(sizes) or int(index.amin(1).max()) >= min(sizes)


def joined_edges(
    graph: Adjacency, weight: Tensor | None, sizes: tuple[int, int], targets_first: bool = False
) -> Edges:
    """Edges from the first set of nodes to the second, which is numbered after it."""
    index, weight = inputs.unpack(graph, weight)
    inputs.check_node_ids(index, sizes)
    first, second = index.long().flip(0) if targets_first else index.long()
    return inputs.read_edges(
        torch.stack([first, second + sizes[targets_first]]), weight, sum(sizes)
    )


def read_sides(edge_index: Any, edge_weight: Any, rows: int) -> Edges:
    """Reads a graph for `rows` labelled nodes. A rectangular one has a second set, after those."""
    graph, weight = inputs.as_graph(edge_index, edge_weight)
    sizes = inputs.unequal_sides(graph)
    # An `EdgeIndex` may have taken its sizes from its largest ids, and then states no sides.
    if sizes is None or (isinstance(graph, EdgeIndex) and rows > max(sizes)):
        return inputs.read_edges(graph, weight, rows)
    if rows not in sizes:
        raise ValueError(
            f"'edge_index' joins {sizes[0]} nodes to {sizes[1]} others, but 'y' has {rows} rows. "
            "Give every node of one side a row. For one set of nodes, give it a square shape."
        )
    edges = joined_edges(graph, weight, sizes, targets_first=sizes[0] != rows)
    if rows == max(sizes) and may_be_one_set(graph, sizes):
        raise ValueError(
            f"'edge_index' joins {sizes[0]} nodes to {sizes[1]}, and 'y' has {rows} rows, which "
            f"fits both one set of nodes and two. For one, give it the shape ({rows}, {rows}). For "
            f"two, give the other side the size {rows + 1}: nodes without edges change nothing."
        )
    return edges


def directions(edges: Edges, undirected: SparseMatrix) -> dict[str, SparseMatrix]:
    """Each node's edges to its targets and from its sources, in mean weights of `undirected`.

    It is empty if every edge has an equal one in the other direction.
    """
    (source, target), weight, size = edges
    kept = source != target
    weight = kept if weight is None else weight.detach() * kept
    total = undirected.values.sum(dtype=torch.float64)
    # The larger of two directions sums to more than the edges do, unless the two are equal.
    if weight.sum(dtype=torch.float64) >= total * (1 - 1e-6):
        return {}
    kept = weight.nonzero()[:, 0]
    values = (weight[kept].double() * (len(undirected.values) / total)).to(undirected.dtype)
    values.clamp_(min=torch.finfo(values.dtype).tiny ** 0.75)  # Its inverse must be finite.
    sent = SparseMatrix.from_entries(source[kept], target[kept], values, (size, size)).merged()
    return {"targets": sent, "sources": sent.t()}
