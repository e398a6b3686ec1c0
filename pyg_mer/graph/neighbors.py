"""Exact nearest-neighbour search in bounded memory."""

from typing import NamedTuple

import scipy.spatial
import torch
from torch import Tensor

from pyg_mer.sparse import Features, inverse_power

METRICS = ("euclidean", "cosine")
BLOCK_ENTRIES = 2**22  # Distances held at once: 32 MiB.
MAX_TREE_FEATURES = 8  # In more dimensions a k-d tree prunes too little to beat matrix products.


class Points(NamedTuple):
    """Features in float64, in which `|a|^2 + |b|^2 - 2 a.b` keeps the digits of near pairs."""

    values: Features
    square: Tensor  # [points], the squared norms
    usable: Tensor  # [points], false for a row of zeros under the cosine, which has no direction

    def columns(self, start: int, stop: int) -> Tensor:
        """The points from `start` to `stop` as dense columns."""
        if isinstance(self.values, Tensor):
            return self.values[start:stop].T
        ptr, col, _ = self.values.pattern.by_row
        ptr = ptr[start : stop + 1]
        entries = slice(int(ptr[0]), int(ptr[-1]))
        dense = self.square.new_zeros(self.values.shape[1], len(ptr) - 1)
        dense[col[entries], torch.repeat_interleave(ptr.diff())] = self.values.values[entries]
        return dense


def as_points(x: Features, metric: str, origin: Tensor | None = None) -> Points:
    """Points whose squared distance is the metric's: `|a - b|^2`, or `1 - cos(a, b)`."""
    values: Features
    if isinstance(x, Tensor):
        values = x.double() if origin is None else x.double() - origin
        square = torch.linalg.vector_norm(values, dim=1).square()
    else:
        values = x.with_values(x.values.double()).merged()
        square = values.with_values(values.values.square()).row_sums()
    if metric == "euclidean":
        return Points(values, square, torch.ones_like(square, dtype=torch.bool))
    scale = inverse_power(2 * square, 0.5)
    values = values * scale[:, None] if isinstance(values, Tensor) else values.scaled(rows=scale)
    return Points(values, torch.full_like(square, 0.5), square > 0)


class NeighborIndex:
    """The points to search among."""

    def __init__(self, x: Features, metric: str) -> None:
        self.metric = metric
        dense = isinstance(x, Tensor) and metric == "euclidean" and x.numel() > 0
        # A large common offset, as of timestamps, would cancel even in float64.
        self.origin = x[0].double().clone() if dense and isinstance(x, Tensor) else None
        self.points = as_points(x, metric, self.origin)
        self.tree = None
        if dense and x.device.type == "cpu" and x.shape[1] <= MAX_TREE_FEATURES:
            self.tree = scipy.spatial.KDTree(self.points.values)

    def as_queries(self, x: Features) -> Points:
        """`x` must be sparse if, and only if, the indexed features are."""
        return as_points(x, self.metric, self.origin)

    def search(self, queries: Points, k: int) -> tuple[Tensor, Tensor]:
        """The squared distances and ids of each query's `k` nearest points, nearest first."""
        if self.tree is not None:
            distance, found = self.tree.query(queries.values, range(1, k + 1))
            return torch.from_numpy(distance).square_(), torch.from_numpy(found)
        points = self.points
        square = queries.square.new_empty(len(queries.square), k)
        neighbor = torch.empty_like(square, dtype=torch.int64)
        step = max(BLOCK_ENTRIES // max(points.values.shape), 1)
        for start in range(0, len(square), step):
            block, columns = slice(start, start + step), queries.columns(start, start + step)
            if isinstance(points.values, Tensor):
                partial = torch.addmm(points.square, columns.T, points.values.T, alpha=-2)
            else:
                partial = points.square.sub((points.values @ columns).T, alpha=2)
            square[block], neighbor[block] = partial.topk(k, largest=False)
        square += queries.square[:, None]
        rounding = 1e-14 * queries.square[:, None]  # Duplicates must be at exactly 0.
        return square.masked_fill_(square < rounding, 0), neighbor

    def search_others(self, k: int) -> tuple[Tensor, Tensor]:
        """`search` for the indexed points themselves, each leaving itself out."""
        square, neighbor = self.search(self.points, k + 1)
        itself = neighbor == torch.arange(len(neighbor), device=neighbor.device)[:, None]
        itself[:, -1] |= ~itself.any(1)  # Its duplicates can crowd a point out of its own list.
        return square[~itself].view(len(square), k), neighbor[~itself].view(len(square), k)
