"""Nearest neighbours among distances that the caller computed."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.utils import scatter

from pyg_mer.graph.neighbors import Neighbors
from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import Edges
from pyg_mer.sparse import Features, SparseMatrix

# Distances from dot products, as scikit-learn's are, keep only half of their digits near 0.
ROUNDING = 1e-6


def without_rounding(distances: Any) -> Any:
    """A copy of an array or a CSR matrix, with 0 for the distances that are mere rounding."""
    distances = distances.copy()
    values = distances.data if scipy.sparse.issparse(distances) else distances
    if values.size:
        # Neither an outlier nor many copies set this scale.
        values[abs(values) < ROUNDING * np.quantile(values, 0.75, method="lower")] = 0
    return distances


def check_zeros_are_distances(distances: np.ndarray) -> None:
    """The two farthest points cannot both be copies of a third."""
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    if distances[first, second] > 0 and not (distances[first] + distances[second]).all():
        raise ValueError(
            f"In a dense 'X' a 0 is a distance, but samples {first} and {second} are far apart "
            "and both at 0 from one sample. If zeros mark unknown distances, pass "
            "scipy.sparse.csr_array(X)."
        )


class KnownDistances:
    """Stands in for a `NeighborIndex`. A stored 0 is a distance, and makes two points copies.

    Attributes:
        first: Where each distinct point first occurs.
        place: Each point's place among the distinct ones.
    """

    def __init__(self, distances: SparseMatrix) -> None:
        pattern, self.device = distances.pattern, distances.device
        points = torch.arange(pattern.shape[0], device=self.device)
        pairs = torch.stack([pattern.row, pattern.col])[:, distances.values == 0].long()
        copies = undirected_adjacency(Edges(pairs, None, len(points)), distances.dtype)
        self.size, place = connected_components(copies)
        self.place = place.long()
        self.first = scatter(points, self.place, dim_size=self.size, reduce="min")
        self.distances = self._merged(distances, self.place[pattern.row], self.size)

    def search(self, x: Features, k: int) -> Neighbors:
        """`x` holds the distances from new points to indexed ones."""
        assert isinstance(x, SparseMatrix)
        return _nearest(self._merged(x, x.pattern.row.long(), x.shape[0]), k)

    def search_others(self, k: int) -> Neighbors:
        pattern = self.distances.pattern
        others = self.distances.values.masked_fill(pattern.row == pattern.col, torch.inf)
        return _nearest(self.distances.with_values(others), k)

    def _merged(self, x: SparseMatrix, row: Tensor, rows: int) -> SparseMatrix:
        """One distance from each row to each distinct point."""
        pairs, pair = (row * self.size + self.place[x.pattern.col]).unique(return_inverse=True)
        least = scatter(x.values, pair, dim_size=len(pairs), reduce="min")
        entries = pairs // self.size, pairs % self.size, least
        return SparseMatrix.from_entries(*entries, (rows, self.size))


def _nearest(x: SparseMatrix, k: int) -> Neighbors:
    (ptr, col, _), row = x.pattern.by_row, x.pattern.row
    order = x.values.argsort(stable=True)
    order = order[row[order].argsort(stable=True)]
    place = ptr[:-1, None] + torch.arange(k, device=x.device)
    place = place.where(place < ptr[1:, None], len(col))
    square = pad(x.values[order].double().square(), (0, 1), value=torch.inf)
    return Neighbors(square[place], pad(col[order].long(), (0, 1))[place])
