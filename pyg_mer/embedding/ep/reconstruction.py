"""Reconstructs one label type from the neighbours."""

from copy import copy

import torch
from torch import Tensor

from pyg_mer.embedding.ep.label_types import LabelType
from pyg_mer.sparse import SparseMatrix, inverse_power


class Reconstruction:
    """`neighbors @ h` is the flat mean over all the labels of each node's neighbours."""

    def __init__(self, labels: LabelType, adjacency: SparseMatrix) -> None:
        self.labels = labels
        self.adjacency = adjacency
        self.totals = adjacency @ labels.counts
        self.neighbors = adjacency.scaled(inverse_power(self.totals), labels.counts)
        self._transposed: list[SparseMatrix] = []  # Copies share this list.
        self.has_labels = labels.counts > 0
        self.has_neighbors = self.totals > 0

    @property
    def transposed(self) -> SparseMatrix:
        """Of `neighbors`. The adjacency matrix is symmetric, so nothing needs sorting."""
        if not self._transposed:
            self._transposed.append(
                self.adjacency.scaled(self.labels.counts, inverse_power(self.totals))
            )
        return self._transposed[0]

    def for_labels(self, labels: LabelType) -> "Reconstruction":
        """Types that give each node equally many labels share their matrices."""
        if not torch.equal(labels.counts, self.labels.counts):
            return Reconstruction(labels, self.adjacency)
        other = copy(self)
        other.labels = labels
        return other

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
