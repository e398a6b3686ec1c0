"""The non-linear form, for the columns that few attributes leave empty.

A node's profile is a unit vector of its attributes, their means over one and two steps, and its
degree. Its features are Nyström's for the kernel `exp(SHARPNESS (cos - 1))` between profiles: its
likeness to some landmarks, whitened so that inner products approximate the kernel.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_mer.embedding.attributes import column_sums
from pyg_mer.embedding.low_rank.centered import BLOCK_ROWS, Centered
from pyg_mer.embedding.passes import Passes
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
CACHED_ROWS = 2**13


def _raw_profiles(part: Centered, basis: Tensor) -> list[Tensor]:
    """In blocks of rows, which can be freed one by one as the output is written."""
    adjacency, blocks = part.adjacency, []
    degrees = adjacency.row_sums()[:, None]
    near = (adjacency @ part.times(basis)).mul_(inverse_power(degrees))
    edges = adjacency.split(BLOCK_ROWS) if len(near) > BLOCK_ROWS else [adjacency]
    parts = part.blocks_times(basis), near.split(BLOCK_ROWS), edges, degrees.split(BLOCK_ROWS)
    for own, mean, rows, degree in zip(*parts, strict=True):
        # A mean over d neighbours varies as 1 / sqrt(d), so that hubs would all look alike.
        far = (rows @ near).mul_(inverse_power(degree, 0.5))
        blocks.append(torch.cat([own, mean * degree.sqrt(), far, degree.log1p()], 1))
    return blocks


def _standardised(raw: Tensor, center: Tensor, scale: Tensor) -> Tensor:
    return normalize(raw.sub_(center.to(raw.dtype)).mul_(scale.to(raw.dtype)), out=raw)


def _kernel(profiles: Tensor, landmarks: Tensor) -> Tensor:
    return full_product(profiles, SHARPNESS * landmarks.T).sub_(SHARPNESS).exp_()


def _landmarks(profiles: Passes[list[Tensor]], start: Tensor) -> tuple[Tensor, Tensor]:
    """Soft k-means on the sphere. Also returns the share of the nodes that each landmark has."""

    def assigned(blocks: list[Tensor]) -> Tensor:
        sums = start.new_zeros(len(start), start.size(1) + 1)
        for block in (each for rows in blocks for each in rows.split(CACHED_ROWS)):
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
        raw = parts.map(lambda part: (part, _raw_profiles(part, basis)))
        width = 3 * basis.size(1) + 1

        def moments(pair: tuple[Centered, list[Tensor]]) -> Tensor:
            sums = [[column_sums(rows), column_sums(rows, torch.square)] for rows in pair[1]]
            return torch.stack(list(map(torch.stack, sums))).sum(0)

        def standardised(pair: tuple[Centered, list[Tensor]]) -> list[Tensor]:
            part, blocks = pair
            part.graph.kept["profiles"] = [_standardised(rows, center, scale) for rows in blocks]
            return part.graph.kept["profiles"]

        center, squares = raw.sum(moments, 2, width) / num_nodes
        spread = (squares - center.square())[:-1].view(3, -1).sum(1, keepdim=True).relu().sqrt()
        # Means that cancel to rounding error must not be scaled up.
        scale = inverse_power(spread.clamp(min=1e-3 * spread[0])).expand(3, basis.size(1))
        scale = torch.cat([scale.flatten(), scale.new_full((1,), DEGREE_WEIGHT)])
        profiles = raw.map(standardised)
        start = torch.randn(count, width, generator=generator, dtype=torch.float64, device="cpu")
        landmarks, shares = _landmarks(profiles, parts.agree(normalize(start).to(parts.device)))
        kernel = _kernel(landmarks, landmarks)
        mixing = parts.agree(whitening(kernel, RIDGE)[0])
        return cls(basis, center, scale, landmarks, shares @ kernel, mixing)

    def profiles(self, part: Centered) -> list[Tensor]:
        """In blocks of rows. It takes those that a fit has left with the graph."""
        return part.graph.kept.pop("profiles", None) or [
            _standardised(rows, self.profile_center, self.profile_scale)
            for rows in _raw_profiles(part, self.profile_basis)
        ]

    def write(self, profiles: Tensor, left: Tensor, right: Tensor) -> None:
        """Shares the features of some nodes between the spare columns of both halves."""
        center, mixing = (
            each.to(profiles.dtype) for each in (self.kernel_center, self.kernel_whitening)
        )
        for start in range(0, len(profiles), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            features = full_product(_kernel(profiles[rows], self.landmarks).sub_(center), mixing)
            left[rows], right[rows] = features.split([left.size(1), right.size(1)], 1)
