"""The random-walk operators of the low-rank embedding, applied without forming their powers."""

import torch
from torch import Tensor

from pyg_mer.sparse import SparseMatrix, inverse_power


def two_step_walk(adjacency: SparseMatrix, signal: Tensor) -> Tensor:
    """`(P + P^2) @ signal`, with `P = D^-1 A`."""
    walk = adjacency.scaled(rows=inverse_power(adjacency.row_sums()))
    return walk @ (walk @ signal).add_(signal)


class LazyWalk:
    """`P_hat = (D + I)^-1 (A + I)`."""

    def __init__(self, adjacency: SparseMatrix) -> None:
        self.adjacency = adjacency
        self.degree = adjacency.row_sums()[:, None] + 1

    def power(self, signal: Tensor, hops: int) -> Tensor:
        """`P_hat^hops @ signal`."""
        for _ in range(hops):
            signal = (self.adjacency @ signal).add_(signal).div_(self.degree)
        return signal

    def transposed_power(self, signal: Tensor, hops: int) -> Tensor:
        return self.power(signal / self.degree, hops) * self.degree

    def average(self, signal: Tensor, hops: int) -> Tensor:
        """The mean of `signal` under the weights `S + ... + S^hops`, for GCN's matrix `S`."""
        # S^k is D^1/2 P_hat^k D^-1/2, and the factor on the left cancels in a mean.
        weight = self.degree.rsqrt()
        return self._sum_of_powers(signal * weight, hops).div_(self._sum_of_powers(weight, hops))

    def _sum_of_powers(self, signal: Tensor, hops: int) -> Tensor:
        total = torch.zeros_like(signal)
        for _ in range(hops):
            signal = self.power(signal, 1)
            total += signal
        return total
