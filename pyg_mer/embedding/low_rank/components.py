"""The principal components of the attributes, and how they vary along the edges."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.embedding.census import Census
from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.low_rank.row_space import gram, row_space
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.linalg.dense import inner_products
from pyg_mer.linalg.subspace import Basis, principal_axes
from pyg_mer.sparse.features import SPARSE_DENSITY

OVERSAMPLING = 16
ROUNDS = 4
BLOCK_ROWS = 2**12


class Components(NamedTuple):
    """For `X = (F - mean) basis`."""

    basis: Basis
    gram: Tensor  # the diagonal of X^T X
    similarity: Tensor  # X^T M X


def _square(parts: Passes[Centered], mean: Tensor, census: Census, size: int) -> Tensor | None:
    """`(F - mean)^T (F - mean)`, if it costs less than the products of the iteration."""
    width, nodes = len(mean), census.num_nodes
    product_cost = min(float(census.frequency.sum()) / SPARSE_DENSITY, nodes * width) * size
    if width <= size or nodes * width**2 >= 2 * ROUNDS * product_cost:
        return None

    def square(part: Centered) -> Tensor:
        total = mean.new_zeros(width, width)
        for block in part.x.split(BLOCK_ROWS):
            total += gram(block.to_dense() - part.mean)
        return total

    return parts.sum(square, width, width)


def principal_components(
    parts: Passes[Centered], mean: Tensor, census: Census, rank: int, generator: torch.Generator
) -> Components:
    num_nodes, size = census.num_nodes, rank + OVERSAMPLING
    square = _square(parts, mean, census, size)
    basis = row_space(parts, (num_nodes, len(mean)), size, ROUNDS, generator, square)

    def moments(part: Centered) -> Tensor:
        x, walk = part.times(basis.vectors), random_walk(part.adjacency)
        walked = inner_products(x, walk @ walk.multiply(x, add=x))
        return torch.stack([gram(x), (walked + walked.T) / 2])

    both = parts.sum(moments, 2, *basis.mixing.shape)
    if not both.isfinite().all():
        raise ValueError(
            f"The squares of 'x' overflow {parts.dtype}. Scale it down, or use attributes='auto'."
        )
    covariance, removed = basis.mixing.T @ both[0] @ basis.mixing, num_nodes * mean.square().sum()
    values, rotation = map(parts.agree, principal_axes(covariance, rank, parts.dtype, removed))
    basis = basis.mixed(rotation)
    return Components(basis, values, basis.mixing.T @ both[1] @ basis.mixing)
