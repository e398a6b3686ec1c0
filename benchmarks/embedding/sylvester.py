"""The published solver of the nuclear-norm problem."""

import scipy.linalg
import torch
from torch import Tensor


def sylvester_iteration(gram: Tensor, similarity: Tensor, weight: float, steps: int) -> Tensor:
    """Reweighted least squares, from `X^T X` and `X^T M X`."""
    inverse = gram.inverse()
    z = inverse @ similarity @ inverse
    for _ in range(steps):
        u, s, _ = torch.linalg.svd(z)
        root = u * s @ u.T
        sides = root @ gram, weight / 2 * inverse, root @ similarity @ inverse
        z = torch.from_numpy(scipy.linalg.solve_sylvester(*(side.numpy() for side in sides)))
    return z
