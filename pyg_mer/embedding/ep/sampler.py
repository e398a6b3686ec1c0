"""Draws training batches: for some nodes, the triplets of every label type."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from pyg_mer.embedding.ep.margin_loss import Triplets
from pyg_mer.embedding.ep.reconstruction import Reconstruction
from pyg_mer.sparse import SparseMatrix
from pyg_mer.sparse.rows import RowSelection

DRAWS = 2**52  # Random integers are below this.


class TypeSampler:
    """Turns random integers into the choices of one label type, without waiting for a device."""

    def __init__(self, source: Reconstruction, margin: float) -> None:
        self.source = source
        self.margin = margin
        self.counts_as_anchor = (source.has_labels & source.has_neighbors).to(source.totals.dtype)
        holders = source.has_labels.nonzero()[:, 0]
        # With fewer than two, no anchor counts and any node will do.
        self.holders = holders if len(holders) > 1 else holders.new_zeros(2)

    def weights(self, anchor: Tensor) -> Tensor:
        counted = self.counts_as_anchor.index_select(0, anchor)
        return counted / counted.sum().clamp(min=1)

    def others(self, anchor: Tensor, draws: Tensor) -> Tensor:
        """For each anchor, another node with labels of this type."""
        place = draws % (len(self.holders) - 1)
        return self.holders.index_select(0, place + (self.holders.index_select(0, place) >= anchor))

    def thinned(
        self, anchor: Tensor, chosen: RowSelection, draws: Tensor, size: int
    ) -> tuple[Tensor, Tensor]:
        """Positions and weights for `chosen`. Rows longer than `size` are drawn without bias."""
        matrix, node = self.source.neighbors, anchor[chosen.row]
        first, stop = (matrix.pattern.by_row.ptr[node + shift].long() for shift in (0, 1))
        # Evenly spaced points from one random offset repeat fewer nodes than independent draws.
        below = (size - (chosen.position - first) - draws[chosen.row].double() / DRAWS) / size
        drawn = torch.searchsorted(self._ends, self._ends[stop - 1] - below, right=True)
        whole = stop - first <= size
        position = chosen.position.where(whole, drawn.clamp(first, stop - 1))
        return position, matrix.values[position].where(whole, 1 / size)

    @cached_property
    def _ends(self) -> Tensor:
        return self.source.neighbors.values.double().cumsum(0)


class Sampler:
    """Serves `fit`, and a `DataLoader` as its `collate_fn`."""

    def __init__(
        self,
        types: list[TypeSampler],
        batch_size: int,
        num_neighbors: int | None,
        generator: torch.Generator,
    ) -> None:
        self.types = types
        self.batch_size = batch_size
        self.num_neighbors = num_neighbors
        self.generator = generator
        self.pattern = types[0].source.neighbors.pattern
        self.num_nodes = self.pattern.shape[0]

    def __len__(self) -> int:
        return -(-self.num_nodes // self.batch_size)

    def epoch(self) -> Iterator[list[Triplets]]:
        if len(self) == 1:
            nodes = torch.arange(self.num_nodes, device="cpu")
        else:
            nodes = torch.randperm(self.num_nodes, generator=self.generator, device="cpu")
        return map(self, nodes.split(self.batch_size))

    def __call__(self, ids: list[int] | Tensor) -> list[Triplets]:
        nodes = torch.as_tensor(ids, device="cpu")
        # Workers have copies of our generator, which would all draw alike in every epoch.
        generator = self.generator if get_worker_info() is None else None
        shape = (len(self.types) * (1 if self.num_neighbors is None else 2), len(nodes))
        draws = torch.randint(DRAWS, shape, generator=generator, device="cpu")
        uploaded = torch.cat([nodes[None], draws]).to(self.pattern.col.device)
        if len(nodes) == self.num_nodes and self.num_neighbors is None:
            return self._whole_graph(uploaded[1:])
        return self._batch(uploaded[0], uploaded[1:])

    def _whole_graph(self, draws: Tensor) -> list[Triplets]:
        anchor, batch = torch.arange(self.num_nodes, device=draws.device), []
        for each, drawn in zip(self.types, draws, strict=True):
            source, pairs = each.source, torch.stack([anchor, each.others(anchor, drawn)])
            matrices = source.neighbors, source.means.transposed
            batch.append(
                Triplets(source.labels, *matrices, pairs, each.weights(anchor), each.margin)
            )
        return batch

    def _batch(self, anchor: Tensor, draws: Tensor) -> list[Triplets]:
        """All types share one list of nodes, and unless it is thinned one pattern."""
        chosen, count = RowSelection.of(self.pattern, anchor, self.num_neighbors), len(self.types)
        if self.num_neighbors is None:
            positions = [chosen.position]
            weights = [t.source.neighbors.values.index_select(0, *positions) for t in self.types]
        else:
            offsets = zip(self.types, draws[count:], strict=True)
            found = [t.thinned(anchor, chosen, drawn, self.num_neighbors) for t, drawn in offsets]
            positions, weights = map(list, zip(*found, strict=True))
        others = [
            each.others(anchor, drawn) for each, drawn in zip(self.types, draws, strict=False)
        ]
        ids = [anchor, *others, *(self.pattern.col.index_select(0, each) for each in positions)]
        needed, places = torch.cat(ids).unique(return_inverse=True)
        own, *rest = places.split([len(part) for part in ids])
        patterns, batch = [chosen.pattern(col, len(needed)) for col in rest[count:]], []
        for index, each in enumerate(self.types):
            neighbors = SparseMatrix(patterns[index % len(patterns)], weights[index])
            labels, pairs = each.source.labels.select(needed), torch.stack([own, rest[index]])
            matrices = neighbors, neighbors.t()
            batch.append(Triplets(labels, *matrices, pairs, each.weights(anchor), each.margin))
        return batch
