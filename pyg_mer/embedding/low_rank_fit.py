"""The passes over the graphs that fit a `LowRankEmbedding`."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_sums, count_whole_multiples, entries, with_entries
from pyg_mer.embedding.graphs import AttributedGraph, Graphs
from pyg_mer.embedding.solver import Solution, spectral_norm
from pyg_mer.graph.smoothing import LazyWalk, two_step_walk
from pyg_mer.linalg.subspace import inner_products, leading_subspace, principal_axes

# The weight of a direction that Z ignores, where its strongest direction gets 1 more.
BASE_WEIGHT = 0.25


def project(graph: AttributedGraph, matrix: Tensor, mean: Tensor | None = None) -> Tensor:
    """`(x - mean) @ matrix`, leaving `x` sparse."""
    out = graph.x @ matrix.to(graph.x.device, graph.x.dtype)
    return out if mean is None else out.sub_((mean.double() @ matrix.double()).to(out))


def _row_space(
    graphs: Graphs, gram_product: Callable[[AttributedGraph, Tensor], Tensor], rank: int, seed: int
) -> Tensor:
    """`gram_product(graph, basis)` is `F^T F basis` for the rows `F` that the graph holds."""

    def multiply(basis: Tensor) -> Tensor:
        return graphs.sum(lambda graph: gram_product(graph, basis.to(graph.x.dtype)), *basis.shape)

    return leading_subspace(multiply, graphs.width, rank, seed, graphs.device, graphs.agree)


def column_weights(graphs: Graphs, idf: bool | None) -> tuple[Tensor, int]:
    """The weight of each attribute, and the number of nodes."""

    def census(graph: AttributedGraph) -> Tensor:
        x, values = graph.x, entries(graph.x)
        frequency = column_sums(with_entries(x, values != 0))
        totals = [x.shape[0], int((values < 0).count_nonzero()), int(count_whole_multiples(x))]
        return torch.cat([frequency, frequency.new_tensor(totals)])

    sums = graphs.sum(census, graphs.width + 3)
    frequency, (num_nodes, negative, whole) = sums[:-3], sums[-3:].tolist()
    if num_nodes == 0:
        raise ValueError("'x' has no rows. Fit on at least one node.")
    if idf is None:
        idf = negative == 0 and whole >= 0.9 * float(frequency.sum())
    # The 1 keeps an attribute that every node has from vanishing.
    weight = (1 + num_nodes / frequency.clamp(min=1)).log() if idf else torch.ones_like(frequency)
    return weight, int(num_nodes)


def reduce_attributes(
    graphs: Graphs, mean: Tensor, rank: int, num_nodes: int, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The basis `V`, and for `X = (F - mean) V` the diagonal of `X^T X`, and `X^T M X`."""

    def gram_product(graph: AttributedGraph, basis: Tensor) -> Tensor:
        centered = project(graph, basis, mean)
        return graph.x_transposed @ centered - torch.outer(mean, centered.sum(0))

    basis = _row_space(graphs, gram_product, rank, seed)

    def moments(graph: AttributedGraph) -> Tensor:
        x = project(graph, basis, mean)
        walked = inner_products(x, two_step_walk(graph.adjacency, x))
        return torch.stack([inner_products(x, x), (walked + walked.T) / 2])

    both = graphs.sum(moments, 2, basis.size(1), basis.size(1))
    rotation = graphs.agree(principal_axes(both[0], basis, rank, num_nodes))
    gram, similarity = rotation.T @ both @ rotation
    return basis @ rotation, gram.diagonal(), similarity


def smoothed_basis(graphs: Graphs, hops: int, rank: int, num_nodes: int, seed: int) -> Tensor:
    """The leading right singular vectors of `P_hat^hops F`."""

    def gram_product(graph: AttributedGraph, basis: Tensor) -> Tensor:
        walk = LazyWalk(graph.adjacency)
        return graph.x_transposed @ walk.transposed_power(walk.power(graph.x @ basis, hops), hops)

    basis = _row_space(graphs, gram_product, rank, seed)

    def gram(graph: AttributedGraph) -> Tensor:
        smoothed = LazyWalk(graph.adjacency).power(project(graph, basis), hops)
        return inner_products(smoothed, smoothed)

    total = graphs.sum(gram, basis.size(1), basis.size(1))
    return basis @ graphs.agree(principal_axes(total, basis, rank, num_nodes))


def direction_weights(solution: Solution) -> Tensor:
    """`0.25 I + Z G / (largest eigenvalue of T)`, or `I` if `T` has no positive eigenvalue."""
    root = solution.gram.sqrt()
    identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
    values, vectors = torch.linalg.eigh(root[:, None] * solution.z * root)
    rounding = 1e-6 * spectral_norm(solution.similarity / torch.outer(root, root))
    if not (values > rounding).any():
        return identity
    # A negative eigenvalue could cancel the base weight and erase its direction.
    t = (vectors * (values.relu() / values[-1])) @ vectors.T
    return BASE_WEIGHT * identity + t * root / root[:, None]


def mean_lengths(
    graphs: Graphs, projection: Tensor, mean: Tensor, hops: int, num_nodes: int
) -> Tensor:
    """The mean length of a row in each half of the embedding."""

    def lengths(graph: AttributedGraph) -> Tensor:
        own = project(graph, projection, mean)
        halves = own, LazyWalk(graph.adjacency).average(own, hops)
        return torch.stack([half.norm(dim=1).sum(dtype=torch.float64) for half in halves])

    means = graphs.sum(lengths, 2) / num_nodes
    # Averages over a complete graph are rounding error, which must not be scaled up.
    return means.clamp(min=1e-3 * float(means[0]) or 1.0)
