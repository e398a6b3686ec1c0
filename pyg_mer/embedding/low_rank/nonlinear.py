"""The non-linear form, for the columns that few attributes leave empty.

A node's profile is a unit vector of its attributes, their means over one and two steps, and its
degree. Its features are Nyström's for the kernel `exp(SHARPNESS (cos - 1))` between profiles: its
likeness to some landmarks, whitened so that inner products approximate the kernel.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_mer.embedding.attributes import column_sums
from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.linalg.dense import full_product, inner_products
from pyg_mer.linalg.subspace import whitening
from pyg_mer.sparse import inverse_power

SHARPNESS = 2.0
DEGREE_WEIGHT = 0.35
ROUNDS = 3
# Of the softmax that assigns nodes to landmarks. With hard assignments rounding would decide some,
# and a fit would depend on how its graphs are batched.
ASSIGNMENT_SHARPNESS = 100.0
RIDGE = 1e-4
BLOCK_ROWS = 2**13


def _raw_profiles(part: Centered, basis: Tensor) -> Tensor:
    degree, walk = part.adjacency.row_sums()[:, None], random_walk(part.adjacency)
    own = part.times(basis)
    near = walk @ own
    far = walk @ near
    # A mean over d neighbours varies as 1 / sqrt(d), so that hubs would all look alike.
    return torch.cat([own, near.mul_(degree.sqrt()), far.mul_(degree.sqrt()), degree.log1p()], 1)


def _standardised(raw: Tensor, center: Tensor, scale: Tensor) -> Tensor:
    return normalize(raw.sub_(center.to(raw.dtype)).mul_(scale.to(raw.dtype)), out=raw)


def _kernel(profiles: Tensor, landmarks: Tensor) -> Tensor:
    return full_product(profiles, SHARPNESS * landmarks.T).sub_(SHARPNESS).exp_()


def _landmarks(profiles: Passes[Tensor], start: Tensor) -> tuple[Tensor, Tensor]:
    """Soft k-means on the sphere. Also returns the share of the nodes that each landmark has."""

    def assigned(rows: Tensor) -> Tensor:
        sums = start.new_zeros(len(start), start.size(1) + 1)
        for block in rows.split(BLOCK_ROWS):
            scores = full_product(block, ASSIGNMENT_SHARPNESS * landmarks.T)
            # The floor keeps out subnormal numbers, which are slow.
            weights = scores.sub_(scores.amax(1, keepdim=True)).clamp_(min=-40).exp_()
            shares = torch.cat([block, block.new_ones(len(block), 1)], 1)
            sums += inner_products(weights, shares.div_(weights.sum(1, keepdim=True)))
        return sums

    landmarks = start
    for _ in range(ROUNDS):
        sums = profiles.sum(assigned, len(start), start.size(1) + 1)
        landmarks = normalize(sums[:, :-1] + 1e-3 * landmarks)  # One without nodes stays.
    return landmarks, sums[:, -1] / sums[:, -1].sum()


class NonlinearForm(NamedTuple):
    profile_basis: Tensor  # [used columns, rank]
    profile_center: Tensor  # [3 rank + 1]
    profile_scale: Tensor
    landmarks: Tensor  # [features, 3 rank + 1]
    kernel_center: Tensor  # [features]
    kernel_whitening: Tensor  # [features, features]

    @classmethod
    def fit(
        cls,
        parts: Passes[Centered],
        basis: Tensor,
        count: int,
        num_nodes: int,
        generator: torch.Generator,
    ) -> Self:
        raw, width = parts.map(lambda part: _raw_profiles(part, basis)), 3 * basis.size(1) + 1

        def moments(rows: Tensor) -> Tensor:
            return torch.stack([column_sums(rows), column_sums(rows, torch.square)])

        center, squares = raw.sum(moments, 2, width) / num_nodes
        spread = (squares - center.square())[:-1].view(3, -1).sum(1, keepdim=True).relu().sqrt()
        # Means that cancel to rounding error must not be scaled up.
        scale = inverse_power(spread.clamp(min=1e-3 * spread[0])).expand(3, basis.size(1))
        scale = torch.cat([scale.flatten(), scale.new_full((1,), DEGREE_WEIGHT)])
        profiles = raw.map(lambda rows: _standardised(rows, center, scale))
        start = torch.randn(count, width, generator=generator, dtype=torch.float64, device="cpu")
        landmarks, shares = _landmarks(profiles, parts.agree(normalize(start).to(parts.device)))
        kernel = _kernel(landmarks, landmarks)
        mixing = parts.agree(whitening(kernel, RIDGE)[0])
        return cls(basis, center, scale, landmarks, shares @ kernel, mixing)

    def blocks(self, part: Centered) -> Iterator[tuple[slice, Tensor]]:
        """Some rows at a time, and their features."""
        raw = _raw_profiles(part, self.profile_basis)
        profiles = _standardised(raw, self.profile_center, self.profile_scale)
        center, mixing = self.kernel_center.to(raw.dtype), self.kernel_whitening.to(raw.dtype)
        for start in range(0, len(profiles), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            yield rows, full_product(_kernel(profiles[rows], self.landmarks).sub_(center), mixing)
