"""The linear form: a node's stretched attributes, and their average over its neighbourhood."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.low_rank.centered import BLOCK_ROWS, Centered
from pyg_mer.embedding.low_rank.solver import PenalisedProblem, Solution
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import LazyWalk

# The weight of a direction that Z ignores, where its strongest direction gets 1 more.
BASE_WEIGHT = 0.25
# A Z that keeps less than this share of the strongest agreement stretches less. Among attributes
# that are nearly uncorrelated, their slight differences in variance decide what it keeps.
FULL_STRETCH = 0.4
# In mean lengths. Nothing averages an isolated node, so in a dense graph it would be an outlier.
MAX_LENGTH = 2.0


def direction_weights(problem: PenalisedProblem, solution: Solution, fades: bool) -> Tensor:
    """`0.25 I + Z G / (largest eigenvalue of T)`, whose last term may fade as `T` vanishes."""
    root = solution.gram.sqrt()
    identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
    values, vectors = problem.spectrum(solution)
    if not (values > 1e-6 * problem.target_norm).any():
        return identity
    # A negative eigenvalue could cancel the base weight and erase its direction.
    t = (vectors * (values.relu() / values[-1])) @ vectors.T
    if fades:
        t *= min(float(values[-1]) / (FULL_STRETCH * problem.target_norm), 1) ** 2
    return BASE_WEIGHT * identity + t * root / root[:, None]


def _halves(part: Centered, projection: Tensor, hops: int) -> Iterable[tuple[Tensor, Tensor]]:
    """Blocks of rows. The graph keeps its averages, and if it is small its own rows too."""
    kept = part.graph.kept
    if "smoothed" not in kept:
        if part.x.shape[0] <= BLOCK_ROWS:
            kept["own"] = own = part.times(projection)
            kept["smoothed"] = LazyWalk(part.adjacency).average(own, hops)
        else:
            kept["smoothed"] = LazyWalk(part.adjacency).average(part.times(projection), hops)
    blocks = [kept["own"]] if "own" in kept else part.blocks_times(projection)
    return zip(blocks, kept["smoothed"].split(BLOCK_ROWS), strict=True)


class LinearForm(NamedTuple):
    projection: Tensor  # [used columns, rank]
    length: Tensor  # the mean length of a row in each half

    @classmethod
    def fit(cls, parts: Passes[Centered], projection: Tensor, hops: int, num_nodes: int) -> Self:
        def lengths(part: Centered) -> Tensor:
            total = projection.new_zeros(2, dtype=torch.float64)
            for halves in _halves(part, projection, hops):
                total += torch.stack([half.norm(dim=1).sum(dtype=torch.float64) for half in halves])
            return total

        means = parts.sum(lengths, 2) / num_nodes
        # Averages over a complete graph are rounding error, which must not be scaled up.
        return cls(projection, means.clamp(min=1e-3 * float(means[0]) or 1.0))

    def halves(self, part: Centered, hops: int) -> Iterator[list[Tensor]]:
        """Both halves, for each block of rows."""
        return map(self._scaled, _halves(part, self.projection, hops))

    def _scaled(self, halves: tuple[Tensor, Tensor]) -> list[Tensor]:
        return [
            half.div_((half.norm(dim=1, keepdim=True) / MAX_LENGTH).clamp_(min=length))
            for half, length in zip(halves, self.length.tolist(), strict=True)
        ]
