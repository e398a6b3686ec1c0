"""The weighted k-nearest-neighbour graph."""

import math
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.checks import as_count, check_choice, check_positive
from pyg_mer.graph.distinct import distinct_rows
from pyg_mer.graph.known_distances import KnownDistances
from pyg_mer.graph.neighbors import METRICS, NeighborIndex, Neighbors
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges, as_tensor
from pyg_mer.limits import MAX_INDEX, check_fits_memory
from pyg_mer.sparse import Features, SparseMatrix, read_features

Bandwidth: TypeAlias = float | Literal["auto"] | None

DEFAULT_K = 20
# The self-tuned kernel, in units of the product of the two ends' radii. It is flat below NEAR, or
# near-duplicates would keep a label among themselves, and above FAR, or outliers would be cut off.
SHARPNESS, NEAR, FAR = 12.0, 0.8, 1.5
# A distance, an id, a weight, and both directions of the edge that results.
BYTES_A_NEIGHBOR = 64


def read_knn_arguments(k: int, bandwidth: Bandwidth, approximate: bool, k_name: str = "k") -> int:
    """Returns `k` as an integer of Python."""
    k = as_count(k_name, k)
    check_choice("approximate", approximate, (True, False))
    if isinstance(bandwidth, str) and bandwidth != "auto":
        raise ValueError(f"'bandwidth' must be 'auto', None or a number, but is {bandwidth!r}.")
    if bandwidth is not None and not isinstance(bandwidth, str):
        check_positive("bandwidth", bandwidth)
    return k


class NeighborGraph:
    """The kNN graph of some points, which can also give new points their weights.

    Repeated points count once, or they would fill each other's lists. The first of them stands for
    all, and each copy is joined to it and to its neighbours. With the metric `"precomputed"`, `x`
    holds distances.
    """

    def __init__(
        self,
        x: Features,
        k: int,
        metric: str,
        bandwidth: Bandwidth,
        approximate: bool,
        k_name: str = "k",
    ) -> None:
        self.size, self.k, self.bandwidth = x.shape[0], k, bandwidth
        _check_neighbors_fit(self.size, k, k_name, x.device)
        self.index: NeighborIndex | KnownDistances
        if metric == "precomputed":
            assert isinstance(x, SparseMatrix)
            self.index = KnownDistances(x)
            self.first, place = self.index.first, self.index.place
            usable = torch.ones_like(self.first)
        else:
            distinct, self.first, place = distinct_rows(x)
            self.index = NeighborIndex(distinct, metric, approximate)
            usable = self.index.points.square.isfinite()
        found = self.index.search_others(min(k, self.index.size - 1))
        self.radius = self._radius(found.square)
        weight = self._weigh(found).to(x.dtype)
        if bandwidth not in (None, "auto") and not weight.any() and found.square.isfinite().any():
            raise ValueError(
                f"'bandwidth' is {bandwidth}, so small that every weight is 0: the nearest points "
                f"are {float(found.square.min().sqrt()):.3g} apart. Raise it, or use 'auto'."
            )
        # A point that is its own first copy gets a loop, which is dropped.
        neighbor = torch.cat([self.first[:, None], self.first[found.ids]], dim=1)[place]
        weight = torch.cat([usable[:, None].to(x.dtype), weight], dim=1)[place]
        index = torch.stack([neighbor.flatten(), _rows(neighbor)])
        adjacency = undirected_adjacency(Edges(index, weight.flatten(), self.size), x.dtype)
        self.edge_index = torch.stack([adjacency.pattern.row, adjacency.pattern.col]).long()
        self.edge_weight = adjacency.values

    def affinity(self, x: Features) -> SparseMatrix:
        """The weights from new points to their nearest indexed ones, `[new points, points]`."""
        square, ids = self.index.search(x, min(self.k, self.index.size))
        if self.bandwidth not in (None, "auto"):  # Only ratios count: avoid underflow.
            square = square - square[:, :1]
        weight = self._weigh(Neighbors(square, ids)).to(self.edge_weight.dtype)
        entries = _rows(ids), self.first[ids].flatten(), weight.flatten()
        return SparseMatrix.from_entries(*entries, (len(ids), self.size))

    def _radius(self, square: Tensor) -> Tensor:
        """The distance to the last neighbour that counts as local, or 0 if there is none."""
        # Among few points, the k-th neighbour lies in another cluster.
        local = square[:, : math.isqrt(self.index.size)].nan_to_num(posinf=0)
        return pad(local, (1, 0)).amax(1).sqrt()

    def _weigh(self, found: Neighbors) -> Tensor:
        square, ids = found
        if self.bandwidth is None:
            exponent = torch.zeros_like(square)
        elif self.bandwidth == "auto":
            relative = square / (self._radius(square)[:, None] * self.radius[ids])
            exponent = relative.nan_to_num_(0).clamp_(NEAR, FAR).sub_(NEAR).mul_(SHARPNESS)
        else:
            exponent = square / (2 * self.bandwidth**2)
        return exponent.neg_().exp_().where(square < torch.inf, 0)


def _check_neighbors_fit(size: int, k: int, name: str, device: torch.device) -> None:
    pairs, cause = size * min(k, size - 1), f"'{name}' is {k} for {size} points"
    check_fits_memory(BYTES_A_NEIGHBOR * pairs, device, cause, "Lower it.")
    if pairs + size > MAX_INDEX:
        raise ValueError(f"{cause}, too many edges for int32 indices ({MAX_INDEX}). Lower it.")


def _rows(neighbor: Tensor) -> Tensor:
    return torch.arange(len(neighbor), device=neighbor.device).repeat_interleave(neighbor.size(1))


def knn_affinity(
    x: Adjacency | np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix,
    k: int = DEFAULT_K,
    *,
    metric: str = "euclidean",
    bandwidth: Bandwidth = "auto",
    approximate: bool = False,
) -> tuple[Tensor, Tensor]:
    """Builds the weighted k-nearest-neighbour graph of feature vectors.

    Two points are joined if either is among the other's `k` nearest. Repeated rows count as one
    point: each copy is joined to the first, with weight 1, and to that one's `k` nearest. The exact
    search runs on the device of `x`, in bounded memory. Its time is quadratic in the number of
    points, except for dense Euclidean features of at most 8 dimensions on the CPU.

    Args:
        x: Finite features, `[num_nodes, num_features]`, dense or sparse, of torch, NumPy or SciPy.
        k: The number of neighbours. If there are too few points, all pairs are joined.
        metric: `"euclidean"`, or `"cosine"` for `d^2 = 1 - cos`. A row of zeros has no cosine, and
            gets no edge.
        bandwidth: `None` for weights of 1, or `sigma` for `exp(-d^2 / (2 sigma^2))`. `"auto"` is a
            Gaussian that adapts to the local density and ignores the scale of `x`: with `r` the
            distance to neighbour number `min(k, sqrt(num_nodes))` and `t = d^2 / (r_i r_j)`
            clamped to `[0.8, 1.5]`, the weight is `exp(-12 (t - 0.8))`.
        approximate: Whether to search with faiss on the CPU, which misses a few neighbours and is
            much faster on many points. It needs dense features and the `faiss` extra.

    Returns:
        `edge_index`, sorted, with both directions and no loops, and `edge_weight`, in float64 if
        `x` is and otherwise in float32. The weights have no gradients.

    Example:
        >>> knn_affinity(torch.tensor([[0.0], [1.0], [3.0]]), k=1, bandwidth=None)[0]
        tensor([[0, 1, 1, 2],
                [1, 0, 2, 1]])
    """
    check_choice("metric", metric, METRICS)
    k = read_knn_arguments(k, bandwidth, approximate)
    with torch.no_grad():
        features = read_features(as_tensor("x", x))
        if 0 in features.shape:
            raise ValueError(
                f"'x' has shape {list(features.shape)}. Give at least one point and one feature."
            )
        graph = NeighborGraph(features, k, metric, bandwidth, approximate)
    return graph.edge_index, graph.edge_weight
