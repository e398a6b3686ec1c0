"""The form as first published: leading singular vectors, which `Z` only rotates."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_mer.embedding.low_rank.centered import BLOCK_ROWS, Centered
from pyg_mer.embedding.low_rank.components import OVERSAMPLING, ROUNDS
from pyg_mer.embedding.low_rank.row_space import gram, row_space
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import LazyWalk
from pyg_mer.linalg.subspace import Basis, principal_axes, signs


class Smoothed:
    """A graph's rows of `P_hat^hops F`."""

    def __init__(self, part: Centered, hops: int) -> None:
        self.part = part
        self.hops = hops
        self.walk = LazyWalk(part.adjacency)

    def times(self, matrix: Tensor) -> Tensor:
        return self.walk.power(self.part.times(matrix), self.hops)

    def transposed_times(self, matrix: Tensor) -> Tensor:
        return self.part.transposed_times(self.walk.transposed_power(matrix, self.hops))


class RotatedForm(NamedTuple):
    projection: Tensor  # [used columns, rank]
    smoothed_projection: Tensor

    @classmethod
    def fit(
        cls,
        parts: Passes[Centered],
        basis: Basis,
        z: Tensor,
        hops: int,
        num_nodes: int,
        generator: torch.Generator,
    ) -> Self:
        smoothed = parts.map(lambda part: Smoothed(part, hops))
        shape = (num_nodes, len(basis.vectors))
        other = row_space(smoothed, shape, len(z) + OVERSAMPLING, ROUNDS, generator)
        vectors = other.formed()
        total = smoothed.sum(lambda rows: gram(rows.times(vectors)), *other.mixing.shape)
        axes = parts.agree(principal_axes(total, len(z), parts.dtype)[1])
        # Z has a null space, in which rounding must not be what chooses the eigenvectors.
        tilt = torch.linspace(1e-6, 0, len(z), dtype=z.dtype, device=z.device) * z.norm()
        rotation = torch.linalg.eigh(z + tilt.diag()).eigenvectors.flip(1)
        rotation = parts.agree(rotation * signs(rotation))
        return cls(
            basis.mixed(rotation).formed(), other.mixed(axes @ rotation[: axes.size(1)]).formed()
        )

    def halves(self, part: Centered, hops: int) -> Iterator[list[Tensor]]:
        """Both halves, for each block of rows."""
        smoothed = Smoothed(part, hops).times(self.smoothed_projection).split(BLOCK_ROWS)
        pairs = zip(part.blocks_times(self.projection), smoothed, strict=True)
        return ([normalize(half) for half in pair] for pair in pairs)
