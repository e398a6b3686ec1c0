"""Reconstructs one label type from the neighbours, and draws training batches for it."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.embedding.label_types import LabelType, select_rows
from pyg_mer.embedding.margin_loss import MarginLosses
from pyg_mer.sparse import SparseMatrix, inverse_power


def thin(row: Tensor, col: Tensor, weight: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Redraws each row of more than `size` entries, without bias. Rows are sorted and sum to 1."""
    sizes = row.bincount()
    crowded = (sizes > size).nonzero()
    last = sizes.cumsum(0)[crowded] - 1
    first = last + 1 - sizes[crowded]
    ends = weight.double().cumsum(0)
    # Evenly spaced points from one random offset repeat fewer neighbours than independent draws.
    offset = torch.rand_like(crowded, dtype=torch.float64)
    points = ends[last] - (torch.arange(size, device=row.device) + offset) / size
    drawn = torch.searchsorted(ends, points).clamp(first, last).flatten()
    position = torch.cat([(sizes[row] <= size).nonzero()[:, 0], drawn])
    return row[position], col[position], weight.where(sizes[row] <= size, 1 / size)[position]


class Triplets(NamedTuple):
    """Anchor nodes, each with its neighbours and a random other node. Ids index `labels`."""

    labels: LabelType
    neighbors: SparseMatrix  # [anchors, nodes]
    anchor: Tensor
    negative: Tensor

    def loss(self, embedder: torch.nn.Module, margin: float) -> Tensor:
        own = self.labels.embed(embedder)
        losses = MarginLosses.apply(self.neighbors @ own, own, self.anchor, self.negative, margin)
        return losses.sum() / max(len(losses), 1)


class Reconstruction:
    """`neighbors @ h` is the flat mean over all the labels of each node's neighbours."""

    def __init__(self, labels: LabelType, adjacency: SparseMatrix) -> None:
        self.labels = labels
        weighted = adjacency.scaled(cols=labels.counts)
        totals = weighted.row_sums()
        self.neighbors = weighted.scaled(rows=inverse_power(totals))
        self.own_share = labels.counts * inverse_power(labels.counts + totals)
        self.has_labels = labels.counts > 0
        self.has_neighbors = totals > 0
        self.holders = self.has_labels.nonzero()[:, 0]

    def embed(self, embedder: torch.nn.Module, reconstruct: Tensor, include_self: bool) -> Tensor:
        """`h`, or its reconstruction where asked. Each stands in where the other is missing."""
        own = self.labels.embed(embedder)
        own = torch.nn.functional.pad(own, (0, 0, 0, len(self.has_labels) - len(own)))
        reconstruct = (reconstruct & self.has_neighbors) | ~self.has_labels
        if not reconstruct.any():
            return own
        mean = self.neighbors @ own
        if include_self:
            mean.lerp_(own, self.own_share[:, None].to(mean.dtype))
        return torch.where(reconstruct[:, None], mean, own)

    def sample(self, nodes: Tensor, num_neighbors: int | None) -> Triplets:
        if len(nodes) == len(self.has_labels) and num_neighbors is None:
            neighbors, anchor = self._whole_graph
            return Triplets(self.labels, neighbors, anchor, self._other_holders(anchor))
        anchor = nodes[self.has_labels[nodes] & self.has_neighbors[nodes]]
        row, col, weight = select_rows(self.neighbors, anchor)
        if num_neighbors is not None:
            row, col, weight = thin(row, col, weight, num_neighbors)
        ids = [anchor, self._other_holders(anchor), col]
        needed, position = torch.cat(ids).unique(return_inverse=True)
        anchor, negative, col = position.split([len(part) for part in ids])
        neighbors = SparseMatrix.from_entries(row, col, weight, (len(anchor), len(needed)))
        return Triplets(self.labels.select(needed), neighbors, anchor, negative)

    @cached_property
    def _whole_graph(self) -> tuple[SparseMatrix, Tensor]:
        anchor = (self.has_labels & self.has_neighbors).nonzero()[:, 0]
        shape = (len(anchor), len(self.has_labels))
        neighbors = SparseMatrix.from_entries(*select_rows(self.neighbors, anchor), shape)
        return neighbors.for_training(), anchor

    def _other_holders(self, anchor: Tensor) -> Tensor:
        """For each anchor, another node with this label type. Its neighbour shows there is one."""
        draw = torch.randint_like(anchor, max(len(self.holders) - 1, 1))
        return self.holders[draw + (self.holders[draw] >= anchor)]


class Sampler:
    """A `DataLoader`'s `collate_fn`: turns node ids into triplets for every label type."""

    def __init__(self, types: list[Reconstruction], num_neighbors: int | None) -> None:
        self.types = types
        self.num_neighbors = num_neighbors

    def __call__(self, ids: list[int]) -> list[Triplets]:
        nodes = torch.tensor(ids, device=self.types[0].holders.device)
        return [label_type.sample(nodes, self.num_neighbors) for label_type in self.types]
