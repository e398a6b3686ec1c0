"""The linear form: a node's stretched attributes, and their average over its neighbourhood."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.low_rank.solver import PenalisedProblem, Solution
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import LazyWalk

# The weight of a direction that Z ignores, where its strongest direction gets 1 more.
BASE_WEIGHT = 0.25
# In mean lengths. Nothing averages an isolated node, so in a dense graph it would be an outlier.
MAX_LENGTH = 2.0


def direction_weights(problem: PenalisedProblem, solution: Solution) -> Tensor:
    """`0.25 I + Z G / (largest eigenvalue of T)`, or `I` if `T` has no positive eigenvalue."""
    root = solution.gram.sqrt()
    identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
    values, vectors = problem.spectrum(solution)
    if not (values > 1e-6 * problem.target_norm).any():
        return identity
    # A negative eigenvalue could cancel the base weight and erase its direction.
    t = (vectors * (values.relu() / values[-1])) @ vectors.T
    return BASE_WEIGHT * identity + t * root / root[:, None]


def _halves(part: Centered, projection: Tensor, hops: int) -> tuple[Tensor, Tensor]:
    own = part.times(projection)
    return own, LazyWalk(part.adjacency).average(own, hops)


class LinearForm(NamedTuple):
    projection: Tensor  # [used columns, rank]
    length: Tensor  # the mean length of a row in each half

    @classmethod
    def fit(cls, parts: Passes[Centered], projection: Tensor, hops: int, num_nodes: int) -> Self:
        def lengths(part: Centered) -> Tensor:
            halves = _halves(part, projection, hops)
            return torch.stack([half.norm(dim=1).sum(dtype=torch.float64) for half in halves])

        means = parts.sum(lengths, 2) / num_nodes
        # Averages over a complete graph are rounding error, which must not be scaled up.
        return cls(projection, means.clamp(min=1e-3 * float(means[0]) or 1.0))

    def halves(self, part: Centered, hops: int) -> list[Tensor]:
        return [
            half.div_((half.norm(dim=1, keepdim=True) / MAX_LENGTH).clamp_(min=length))
            for half, length in zip(
                _halves(part, self.projection, hops), self.length.tolist(), strict=True
            )
        ]
