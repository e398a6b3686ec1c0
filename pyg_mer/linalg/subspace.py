"""The leading right singular vectors of a matrix `F` that is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.linalg.dense import full_product, inner_products

# A column that keeps less than this share of its length outside the columns before it costs
# Cholesky's method too many digits.
LEAST_PIVOT = 0.05


class Basis(NamedTuple):
    """Orthonormal columns, as `vectors @ mixing`. Small maps fold into `mixing` at no cost."""

    vectors: Tensor
    mixing: Tensor  # float64

    @classmethod
    def of(cls, orthonormal: Tensor) -> "Basis":
        size, device = orthonormal.size(1), orthonormal.device
        return cls(orthonormal, torch.eye(size, dtype=torch.float64, device=device))

    def mixed(self, matrix: Tensor) -> "Basis":
        return Basis(self.vectors, self.mixing @ matrix)

    def formed(self) -> Tensor:
        return full_product(self.vectors, self.mixing)


def leading_subspace(
    multiply: Callable[[Tensor, Tensor | None], Tensor],
    start: Tensor,
    rounds: int,
    image_gram: Callable[[Tensor], Tensor] | None = None,
) -> Basis:
    """Subspace iteration from `start`. `multiply(B, W)` is `F^T ((F B) W)`, or `F^T F B`.

    For an `F` with more columns than rows, give `image_gram(B) = (F B)^T (F B)`. The iterates are
    then kept apart on the shorter side.
    """
    vectors = start
    for done in range(rounds):
        mixing = None
        if image_gram is not None:
            mixing = _separating(image_gram(vectors), vectors.dtype)
        elif done:
            gram = inner_products(vectors, vectors)
            vectors = full_product(vectors, _separating(gram, vectors.dtype))
        vectors = multiply(vectors, mixing)
    mixing, pivot = whitening(inner_products(vectors, vectors), 0.0)
    return Basis(vectors, mixing) if pivot > LEAST_PIVOT else Basis.of(torch.linalg.qr(vectors).Q)


def whitening(gram: Tensor, ridge: float) -> tuple[Tensor, float]:
    """The triangular `W` with `W^T (G + ridge diag(G)) W = I`, and the least pivot or else 0."""
    scale = gram.diagonal().rsqrt().nan_to_num(posinf=0)
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    factor, failed = torch.linalg.cholesky_ex(gram * scale * scale[:, None] + ridge * identity)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return scale[:, None] * inverse.T, float(factor.diagonal().min().where(failed == 0, 0))


def _separating(gram: Tensor, dtype: torch.dtype) -> Tensor:
    """Makes columns nearly orthonormal, with a ridge that outweighs rounding."""
    for ridge in 100 * torch.finfo(dtype).eps, 1e-3, 1.0:
        mixing, pivot = whitening(gram, ridge)
        if pivot > 0:
            break
    return mixing


def principal_axes(
    gram: Tensor, rank: int, dtype: torch.dtype, removed: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """At most `rank` eigenvalues and eigenvectors, the largest first, without those of rounding.

    `gram` comes from rows of this dtype, whose squares summed to `removed` more before centring.
    """
    values, vectors = torch.linalg.eigh(gram)
    values, vectors = values.flip(0), vectors.flip(1)
    rounding = max(100 * torch.finfo(dtype).eps, 1e-11)
    kept = min(rank, int((values > rounding * (values[:1] + rounding * removed)).sum()))
    return values[:kept], vectors[:, :kept] * signs(vectors[:, :kept])


def signs(vectors: Tensor) -> Tensor:
    """Signs that make each column's largest entry positive, whatever the solver chose."""
    # Entries can tie, and rounding must not be what breaks the tie.
    tilt = torch.linspace(1.01, 1, len(vectors), device=vectors.device)[:, None]
    if vectors.numel() == 0:
        return vectors.new_ones(vectors.size(1))
    return vectors.gather(0, (vectors.abs() * tilt).max(0, keepdim=True).indices).sign()[0]
