"""Random walks on an undirected graph, applied without forming their powers."""

import torch
from torch import Tensor

from pyg_mer.graph.insertion import with_runs
from pyg_mer.sparse import SparseMatrix, inverse_power


def random_walk(adjacency: SparseMatrix) -> SparseMatrix:
    """`P = D^-1 A`. The row of an isolated node is empty."""
    return adjacency.scaled(rows=inverse_power(adjacency.row_sums()))


def sum_of_steps(walk: SparseMatrix, first: Tensor, count: int) -> Tensor:
    """`first + P first + ...`, with `count` terms. By Horner's rule each takes one pass."""
    total = first
    for _ in range(count - 1):
        total = walk.multiply(total, add=first)
    return total


class LazyWalk:
    """`P_hat = (D + I)^-1 (A + I)`."""

    def __init__(self, adjacency: SparseMatrix) -> None:
        self.degree = adjacency.row_sums()[:, None] + 1
        nodes = torch.arange(len(self.degree), dtype=torch.int32, device=adjacency.device)
        looped = with_runs(adjacency, nodes, torch.ones_like(self.degree), len(nodes))
        self.step = looped.scaled(rows=self.degree[:, 0].reciprocal())

    def power(self, signal: Tensor, hops: int) -> Tensor:
        """`P_hat^hops @ signal`."""
        for _ in range(hops):
            signal = self.step @ signal
        return signal

    def transposed_power(self, signal: Tensor, hops: int) -> Tensor:
        return self.power(signal / self.degree, hops) * self.degree

    def average(self, signal: Tensor, hops: int) -> Tensor:
        """The mean of `signal` under the weights `S + ... + S^hops`, for GCN's matrix `S`."""
        # S^k is D^1/2 P_hat^k D^-1/2, and the factor on the left cancels in a mean.
        first = self.step.scaled(cols=self.degree[:, 0].rsqrt())
        total_weight = sum_of_steps(self.step, first.row_sums()[:, None], hops)
        signal = first @ signal
        del first
        return sum_of_steps(self.step, signal, hops).div_(total_weight)
