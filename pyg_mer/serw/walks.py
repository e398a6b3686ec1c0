"""The weights of sub-maximal entropy-rate random walks, in O(edges) a walk length."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from pyg_mer.linalg.eigenvector import log_leading_eigenvector
from pyg_mer.sparse import SparseMatrix, inverse_power

# Each walk yields, for t = 0, 1, ..., a function that gives the weights of length t.
Walk = Iterator[Callable[[], Tensor]]


class WalkGraph:
    """`A` as a float64 edge list: edge `e` carries `weight[e]` from `col[e]` to `row[e]`."""

    def __init__(self, adjacency: SparseMatrix) -> None:
        self.pattern = adjacency.pattern
        self.size = adjacency.shape[0]
        self.row, self.col = self.pattern.row.long(), self.pattern.col.long()
        self.weight = adjacency.values.double()

    def row_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.size).scatter_add_(0, self.row, values)

    def col_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.size).scatter_add_(0, self.col, values)

    def at_row(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.row)

    def at_col(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.col)

    def symmetric_scale(self, values: Tensor) -> Tensor:
        """The factors that turn `values` into `R^-1/2 S R^-1/2`."""
        scale = inverse_power(self.row_sums(values), 0.5)
        return self.at_row(scale) * self.at_col(scale)

    def opposite(self) -> Tensor:
        """`A^T` on the edges of `A`, shared among parallel edges in proportion to their weight."""
        keys = self.col.add(self.row, alpha=self.size)
        pairs, pair = keys.unique_consecutive(return_inverse=True)
        total = self.weight
        if len(pairs) < len(keys):
            total = total.new_zeros(len(pairs)).scatter_add_(0, pair, total).index_select(0, pair)
        share = self.weight / total.where(total > 0, torch.inf)
        by_row, by_col = self.pattern.by_row, self.pattern.by_col
        if all(map(torch.equal, by_row[:2], by_col[:2])):  # Undirected: nothing to search for.
            return share * total.index_select(0, by_col.order)
        mirrored = self.row.add(self.col, alpha=self.size)
        found = torch.searchsorted(keys, mirrored).clamp(max=len(keys) - 1)
        return share * total.index_select(0, found) * (keys.index_select(0, found) == mirrored)

    def log_maximal_counts(self) -> Tensor:
        """The logarithm of the walk counts at infinite length, up to a constant a component."""
        self.check_undirected("The maximal-entropy walk (length inf)")
        if self.weight.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "The maximal-entropy walk (length inf) has no gradient to 'edge_weight'. "
                "Detach the weights, or use a finite length."
            )
        return log_leading_eigenvector(SparseMatrix(self.pattern, self.weight))

    def check_undirected(self, what: str) -> None:
        if not torch.allclose(self.opposite(), self.weight, rtol=1e-6, atol=0):
            raise ValueError(
                f"{what} needs an undirected graph with equal weights in both directions. "
                "Apply ToUndirected first."
            )

    def step(self, log_counts: Tensor) -> tuple[Tensor, Tensor]:
        """From `log c`, the row-normalised `A[i, j] c[j]` and `log(A c)`.

        Counts grow exponentially and at a different rate in each part of a graph, so no common
        scale would suit them all. Each row is scaled by its own largest count.
        """
        incoming = self.at_col(log_counts)
        shift = log_counts.new_full((self.size,), -torch.inf).scatter_reduce_(
            0, self.row, incoming.detach().where(self.weight > 0, -torch.inf), "amax"
        )
        shift = shift.nan_to_num(neginf=0)
        # Only an edge of weight 0 can exceed its row's shift; the clamp avoids 0 * inf there.
        terms = self.weight * (incoming - self.at_row(shift)).clamp(max=300).exp()
        total = self.row_sums(terms)
        log_total = total.where(total > 0, 1).log().where(total > 0, -torch.inf)
        return terms * self.at_row(inverse_power(total)), shift + log_total

    def log_counts(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields `log(A^t 1)` and the transition probabilities of length t, for t = 0, 1, ..."""
        log_counts = self.weight.new_zeros(self.size)
        while True:
            transitions, longer = self.step(log_counts)
            yield log_counts, transitions
            log_counts = longer


def _unnorm(graph: WalkGraph) -> Walk:
    for _, transitions in graph.log_counts():
        yield transitions.contiguous


def _normalised(graph: WalkGraph, step: Tensor, backward: Callable[[Tensor], Tensor]) -> Walk:
    """Walks on a normalised matrix, whose counts stay bounded and need no rescaling."""

    def weights(forward: Tensor, counts: Tensor) -> Tensor:
        larger = torch.maximum(forward, backward(counts))
        return larger * graph.symmetric_scale(larger)

    counts = step.new_ones(graph.size)
    while True:
        forward = step * graph.at_col(counts)
        yield partial(weights, forward, counts)
        counts = graph.row_sums(forward)


def _sym(graph: WalkGraph) -> Walk:
    scale = graph.symmetric_scale(graph.weight)
    transposed = graph.opposite() * scale
    return _normalised(
        graph, graph.weight * scale, lambda counts: transposed * graph.at_row(counts)
    )


def _rw(graph: WalkGraph) -> Walk:
    scale = inverse_power(graph.col_sums(graph.weight))
    # Walks against the direction of a column-stochastic matrix always count 1.
    transposed = graph.opposite() * graph.at_row(scale)
    return _normalised(graph, graph.weight * graph.at_col(scale), lambda _: transposed)


VARIANTS = {"unnorm": _unnorm, "sym": _sym, "rw": _rw}


def walk_weights(
    adjacency: SparseMatrix, lengths: Sequence[float], variant: str, dtype: torch.dtype
) -> SparseMatrix:
    """One head for each walk length, on the pattern of `adjacency`."""
    graph = WalkGraph(adjacency)
    heads: dict[float, Tensor] = {}
    if math.inf in lengths:
        heads[math.inf] = graph.step(graph.log_maximal_counts())[0].to(dtype)
    longest = int(max((length for length in lengths if length != math.inf), default=-1))
    for length, weights in enumerate(itertools.islice(VARIANTS[variant](graph), longest + 1)):
        if length in lengths:
            heads[length] = weights().to(dtype)
    return adjacency.with_values(torch.stack([heads[length] for length in lengths]))
