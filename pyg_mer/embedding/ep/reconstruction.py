"""Reconstructs one label type from the neighbours."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_mer.embedding.ep.label_types import LabelType
from pyg_mer.sparse import SparseMatrix, inverse_power


class Means:
    """`neighbors @ h` is the flat mean over all the labels of each node's neighbours."""

    def __init__(self, counts: Tensor, adjacency: SparseMatrix) -> None:
        self.counts = counts
        self.totals = adjacency @ counts
        self.neighbors = adjacency.scaled(inverse_power(self.totals), counts)
        self._adjacency = adjacency

    @cached_property
    def transposed(self) -> SparseMatrix:
        """Of `neighbors`. The adjacency matrix is symmetric, so nothing needs sorting."""
        transposed = self._adjacency.scaled(self.counts, inverse_power(self.totals))
        del self._adjacency
        return transposed


def shared_means(labels: list[LabelType], adjacency: SparseMatrix) -> list[Means]:
    """For each type. Those that give every node one label, as identities do, share theirs."""
    first = Means(labels[0].counts, adjacency)
    return [
        first if torch.equal(each.counts, first.counts) else Means(each.counts, adjacency)
        for each in labels
    ]


class Reconstruction:
    def __init__(self, labels: LabelType, means: Means) -> None:
        self.labels = labels
        self.means = means
        self.totals, self.neighbors = means.totals, means.neighbors
        self.has_labels = labels.counts > 0
        self.has_neighbors = self.totals > 0

    def embed(self, embedder: torch.nn.Module, share: Tensor, include_self: bool) -> Tensor:
        """`h`, moved by each node's share towards `r`. Either stands in if the other is missing."""
        own, counts = self.labels.embed(embedder).to(self.totals.dtype), self.labels.counts
        if len(own) < len(counts):
            own = torch.nn.functional.pad(own, (0, 0, 0, len(counts) - len(own)))
        if include_self:  # Then `r` is itself partly `h`.
            share = share * self.totals * inverse_power(counts + self.totals)
        share = (share * self.has_neighbors).where(self.has_labels, 1).to(own.dtype)
        if not share.any():
            return own
        return (self.neighbors @ own).lerp_(own, 1 - share[:, None])
