"""Nearest-neighbour search in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import scipy.spatial
import torch
from torch import Tensor

from pyg_mer.graph.approximate import ClusterIndex
from pyg_mer.graph.nearest import keep_nearest
from pyg_mer.sparse import Features, inverse_power, read_features

METRICS = ("euclidean", "cosine")
# The side of a tile of distances: 8 MiB for a CPU's cache, and 512 MiB to keep a GPU busy.
CPU_TILE, ACCELERATOR_TILE = 1024, 8192
MAX_TREE_FEATURES = 8  # In more dimensions a k-d tree prunes too little to beat matrix products.
_SAMPLED_ROWS = 31


class Neighbors(NamedTuple):
    """`[queries, k]` each, nearest first. A missing neighbour is infinitely far."""

    square: Tensor
    ids: Tensor

    def without_self(self) -> "Neighbors":
        """One column fewer, for queries that are the indexed points themselves."""
        size, k = self.ids.shape
        itself = self.ids == torch.arange(size, device=self.ids.device)[:, None]
        kept = torch.arange(k - 1, device=itself.device) + (itself.cumsum(1)[:, :-1] > 0)
        return Neighbors(self.square.gather(1, kept), self.ids.gather(1, kept))


class Points(NamedTuple):
    """Features in float64, in which `|a|^2 + |b|^2 - 2 a.b` keeps the digits of near pairs."""

    values: Features
    square: Tensor  # The squared norms. Under the cosine, a row of zeros has an infinite one.

    def blocks(self, size: int) -> Iterator["Points"]:
        return map(Points, self.values.split(size), self.square.split(size))


class NeighborIndex:
    """The points to search among. Squared distances are `|a - b|^2`, or `1 - cos(a, b)`."""

    def __init__(self, x: Features, metric: str, approximate: bool = False) -> None:
        self.metric, self.size, self.device = metric, x.shape[0], x.device
        self.origin = self.tree = self.clusters = None
        if isinstance(x, Tensor) and metric == "euclidean":
            # A large common offset, as of timestamps, would cancel even in float64.
            sample = x[:: len(x) // _SAMPLED_ROWS + 1]
            # `median(0)` would raise on CUDA in deterministic mode.
            self.origin = sample.sort(0).values[(len(sample) - 1) // 2].double()
        self.points = values, square = self._as_points(x)
        if not isinstance(values, Tensor):
            if approximate:
                raise ValueError(
                    "approximate=True needs dense features. Reduce sparse ones first, as with "
                    "scikit-learn's TruncatedSVD, or use the exact search."
                )
        elif self.origin is not None and values.is_cpu and x.shape[1] <= MAX_TREE_FEATURES:
            self.tree = scipy.spatial.KDTree(values)
        elif approximate and len(usable := square.isfinite().nonzero().flatten()):
            self.clusters = ClusterIndex(values, usable)
        else:
            self.points = Points(read_features(values, sparsify=True), square)

    def search(self, x: Features, k: int) -> Neighbors:
        """`x` must be dense if the indexed features are."""
        return self._search(self._as_points(x), k)

    def search_others(self, k: int) -> Neighbors:
        """`search` for the indexed points themselves, each leaving itself out."""
        return self._search(self.points, k + 1).without_self()

    def _as_points(self, x: Features) -> Points:
        values: Features
        if isinstance(x, Tensor):
            values = x.double() if self.origin is None else x - self.origin
            square = torch.einsum("ij,ij->i", values, values)
        else:
            values = x.with_values(x.values.double()).merged()
            square = values.with_values(values.values.square()).row_sums()
        if self.metric == "euclidean":
            return Points(values, square)
        scale = inverse_power(2 * square, 0.5)
        values = (
            values * scale[:, None] if isinstance(values, Tensor) else values.scaled(rows=scale)
        )
        return Points(values, torch.full_like(square, 0.5).masked_fill_(square == 0, torch.inf))

    def _search(self, queries: Points, k: int) -> Neighbors:
        if self.tree is not None:
            workers = torch.get_num_threads()
            distance, found = self.tree.query(queries.values, range(1, k + 1), workers=workers)
            return Neighbors(torch.from_numpy(distance).square_(), torch.from_numpy(found))
        if self.clusters is not None:
            square, ids = self.clusters.search(queries.values.to_dense(), k)
            square.masked_fill_(queries.square.isinf()[:, None], torch.inf)
        else:
            square, ids = self._compare_all(queries, k)
            square += queries.square[:, None]
            square.masked_fill_(square < 1e-14 * queries.square[:, None], 0)  # Mere rounding.
        return Neighbors(square, ids.clamp_(min=0))

    def _compare_all(self, queries: Points, k: int) -> tuple[Tensor, Tensor]:
        """The nearest points by `|b|^2 - 2 a.b`, one tile of queries and points at a time."""
        side = CPU_TILE if self.device.type == "cpu" else ACCELERATOR_TILE
        step = min(side, 4 * side**2 // queries.values.shape[1] + 1)  # Queries become dense.
        distance = queries.square.new_full((len(queries.square), k), torch.inf)
        ids, tiles = torch.full_like(distance, -1, dtype=torch.int64), [*self.points.blocks(side)]
        for block, *best in zip(
            queries.blocks(step), distance.split(step), ids.split(step), strict=True
        ):
            columns = (-2 * block.values.t().to_dense()).contiguous()
            for number, (values, square) in enumerate(tiles):
                keep_nearest((values @ columns).add_(square[:, None]), number * side, *best)
        return distance, ids
