"""The leading eigenvectors of a positive semidefinite operator."""

from collections.abc import Callable

import torch
from torch import Tensor

OVERSAMPLING = 16
ROUNDS = 4
BLOCK_ROWS = 2**11  # Float64 copies this small stay in the cache.


def leading_subspace(
    multiply: Callable[[Tensor], Tensor],
    size: int,
    rank: int,
    seed: int,
    device: torch.device,
    agree: Callable[[Tensor], Tensor],
) -> Tensor:
    """An orthonormal basis, a little wider than `rank`, by subspace iteration.

    `multiply` applies a positive semidefinite operator of `size` rows. `agree` makes a basis the
    same in every process that takes part.
    """
    if size <= rank + OVERSAMPLING:
        return torch.eye(size, dtype=torch.float64, device=device)
    # Drawn on the CPU, so that a seed means the same on every device.
    generator = torch.Generator().manual_seed(int(seed))
    shape = (size, rank + OVERSAMPLING)
    basis = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)
    for _ in range(ROUNDS):
        basis = agree(torch.linalg.qr(multiply(basis)).Q)
    return basis


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """`left^T right` in float64, without a float64 copy of either whole."""
    total = left.new_zeros(left.size(1), right.size(1), dtype=torch.float64)
    for left_rows, right_rows in zip(left.split(BLOCK_ROWS), right.split(BLOCK_ROWS), strict=True):
        total.addmm_(left_rows.double().T, right_rows.double())
    return total


def principal_axes(gram: Tensor, basis: Tensor, rank: int, num_nodes: int) -> Tensor:
    """The rotation of `basis` onto at most `rank` singular vectors, the largest first."""
    values, vectors = torch.linalg.eigh(gram)
    # Rows have length 1 at most, so anything this small is rounding error.
    rotation = vectors[:, values > 1e-11 * num_nodes].flip(1)[:, :rank]
    return rotation * signs(basis @ rotation)


def signs(vectors: Tensor) -> Tensor:
    """Signs that make each column's largest entry positive, whatever the solver chose."""
    # Entries can tie, and rounding must not be what breaks the tie.
    tilt = torch.linspace(1.01, 1, len(vectors), device=vectors.device)[:, None]
    if vectors.numel() == 0:
        return vectors.new_ones(vectors.size(1))
    return vectors.gather(0, (vectors.abs() * tilt).argmax(0, keepdim=True)).sign()[0]
