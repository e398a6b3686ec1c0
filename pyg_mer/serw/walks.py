"""The weights of sub-maximal entropy-rate random walks, in O(edges) a walk length.

A walk that reaches a node with no way on stays there, so that every edge keeps a weight.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer import inputs
from pyg_mer.compat import needs_gradient
from pyg_mer.linalg.eigenvector import log_leading_eigenvector
from pyg_mer.serw import log_walks
from pyg_mer.serw.normalised_walks import at_lengths, mirrored, normalised_walks
from pyg_mer.sparse import Pattern, SparseMatrix, inverse_power

# Methods of `WalkGraph` with their lengths, chosen by benchmarks/mergcn/mixture.py.
MIXTURE = [
    ("sym", 0), ("unnorm", 0), ("unnorm", 3), ("hubless", 1),
    ("lazy", 0), ("rw", 3), ("sym", 2), ("lazy", 2),
]  # fmt: skip
LAZINESS = 0.75


def mean_weights(ends: Sequence[Tensor], weight: Tensor, num_nodes: int) -> Tensor:
    """The mean positive weight of each node's edges in either direction, or 1 if it has none."""
    weight = weight.double()
    totals = counts = weight.new_zeros(num_nodes)
    positive = weight.detach().sign()
    for ids in ends:
        totals, counts = totals.index_add(0, ids, weight), counts.index_add(0, ids, positive)
    return (totals * inverse_power(counts)).where(counts > 0, 1)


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


class WalkGraph:
    """The walks on a square float64 matrix. Each method gives `[entries, lengths]` weights.

    `dead_ends` may be False if no row can be all zeros, which saves looking for such rows.
    """

    def __init__(self, adjacency: SparseMatrix, dtype: torch.dtype, dead_ends: bool = True) -> None:
        self.adjacency, self.dtype = adjacency, dtype
        self.rows, self.weight = adjacency.pattern.by_row, adjacency.values
        self.stuck = (adjacency.row_sums() == 0).double() if dead_ends else None

    def log_powers(self, start: Tensor | None, count: int) -> Tensor:
        """`log c`, `log(A c)` and so on, from `log c`."""
        return log_walks.log_powers(self.rows, self.weight, self._log_stay, start, count)

    @functools.cached_property
    def _log_stay(self) -> Tensor | None:
        """Staying weighs as much as a loop would, so that the unit of the weights still cancels."""
        if self.stuck is None:
            return None
        ends = self.adjacency.pattern.row, self.rows.other
        return mean_weights(ends, self.weight, self.rows.size).log()

    def log_counts(self, lengths: Sequence[float]) -> Tensor:
        """`log(A^t 1)` for each length `t`, and for inf its limit up to a constant a component.

        Counts grow exponentially and at a different rate in each part of a graph, so no common
        scale would suit them all.
        """
        finite = [0 if length == math.inf else length for length in lengths]
        logs = at_lengths(self.log_powers, finite)
        if math.inf in lengths:
            self.check_undirected("The maximal-entropy walk (length inf)")
            if needs_gradient(self.weight):
                raise ValueError(
                    "The maximal-entropy walk (length inf) has no gradient to 'edge_weight'. "
                    "Detach the weights, or use a finite length."
                )
            endless = [head for head, length in enumerate(lengths) if length == math.inf]
            logs[:, endless] = log_leading_eigenvector(self.adjacency)[:, None]
        return logs

    def check_undirected(self, what: str) -> None:
        if not torch.allclose(mirrored(self.rows, self.weight), self.weight, rtol=1e-6, atol=0):
            raise ValueError(
                f"{what} needs an undirected graph with equal weights in both directions. "
                "Apply ToUndirected first."
            )

    def transitions(self, log_counts: Tensor) -> Tensor:
        """`A[i, j] c[j]` divided by its row sums, for each column of `log c`."""
        return log_walks.transitions(self.rows, self.weight, log_counts, self.dtype)

    def unnorm(self, lengths: Sequence[float]) -> Tensor:
        return self.transitions(self.log_counts(lengths))

    def sym(self, lengths: Sequence[float]) -> Tensor:
        return self._normalised(lengths, symmetric=True)

    def rw(self, lengths: Sequence[float]) -> Tensor:
        return self._normalised(lengths, symmetric=False)

    def _normalised(self, lengths: Sequence[float], symmetric: bool) -> Tensor:
        """Walks on a normalised matrix, whose counts stay bounded and need no rescaling."""
        rows, cols = self.rows, self.adjacency.pattern.by_col
        return normalised_walks(rows, cols, self.weight, self.stuck, lengths, symmetric, self.dtype)

    def mixed(self, lengths: Sequence[float]) -> Tensor:
        """Head `t` is entry `t` of `MIXTURE`, which repeats with longer walks."""
        rounds = (divmod(int(length), len(MIXTURE)) for length in lengths)
        return self.heads([(MIXTURE[i][0], MIXTURE[i][1] + later) for later, i in rounds])

    def heads(self, wanted: Sequence[tuple[str, int]]) -> Tensor:
        """One head for each pair of a method's name and a length."""
        columns: dict[tuple[str, int], Tensor] = {}
        for kind in dict.fromkeys(kind for kind, _ in wanted):
            lengths = sorted({length for each, length in wanted if each == kind})
            weights = getattr(self, kind)(lengths).unbind(1)
            columns |= {(kind, length): each for length, each in zip(lengths, weights, strict=True)}
        return torch.stack([columns[head] for head in wanted], dim=1)

    def hubless(self, lengths: Sequence[float]) -> Tensor:
        """`unnorm` with one over the counts, so that it turns away from the hubs."""
        return self.transitions(-self.log_counts(lengths))

    def lazy(self, lengths: Sequence[float]) -> Tensor:
        """`unnorm`, but most steps stay where they are, at the nodes that have a loop."""
        row = self.adjacency.pattern.row
        loops = self.adjacency.with_values(self.weight * (row == self.rows.other))
        totals = loops.row_sums()
        staying = loops.scaled(rows=inverse_power(totals)).values[:, None].to(self.dtype)
        chance = (LAZINESS * (totals > 0)).index_select(0, row)[:, None].to(self.dtype)
        return self.unnorm(lengths).lerp(staying, chance)


VARIANTS = {
    "unnorm": WalkGraph.unnorm, "sym": WalkGraph.sym, "rw": WalkGraph.rw, "mixed": WalkGraph.mixed,
}  # fmt: skip
