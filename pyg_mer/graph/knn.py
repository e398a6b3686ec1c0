"""The weighted k-nearest-neighbour graph of Eq. 3.1."""

import math
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_mer.checks import check_choice, check_count, check_positive
from pyg_mer.graph.neighbors import METRICS, NeighborIndex
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Edges
from pyg_mer.sparse import Features, SparseMatrix, read_features

Bandwidth: TypeAlias = float | Literal["auto"] | None

DEFAULT_K = 20
# The self-tuned kernel, in units of the product of the two ends' radii. It is flat below NEAR, or
# near-duplicates would keep a label among themselves, and above FAR, or outliers would be cut off.
SHARPNESS, NEAR, FAR = 12.0, 0.8, 1.5


def check_knn_arguments(k: int, metric: str, bandwidth: Bandwidth, k_name: str = "k") -> None:
    check_count(k_name, k)
    check_choice("metric", metric, METRICS)
    if isinstance(bandwidth, str) and bandwidth != "auto":
        raise ValueError(f"'bandwidth' must be 'auto', None or a number, but is {bandwidth!r}.")
    if bandwidth is not None and not isinstance(bandwidth, str):
        check_positive("bandwidth", bandwidth)


class NeighborGraph:
    """The kNN graph of some points, which can also give new points their weights."""

    def __init__(self, x: Features, k: int, metric: str, bandwidth: Bandwidth) -> None:
        self.index, self.bandwidth = NeighborIndex(x, metric), bandwidth
        self.size, self.k = x.shape[0], k
        square, neighbor = self.index.search_others(min(k, self.size - 1))
        self.radius = self._radius(square)
        weight = self._weigh(square, neighbor, self.index.points.usable).to(x.dtype)
        if weight.numel() and bandwidth not in (None, "auto") and not weight.any():
            raise ValueError(
                f"'bandwidth' is {bandwidth}, so small that every weight is 0: neighbours are "
                f"about {float(square.median().sqrt()):.3g} apart. Raise it, or use 'auto'."
            )
        index = torch.stack([neighbor.flatten(), _rows(neighbor)])
        adjacency = undirected_adjacency(Edges(index, weight.flatten(), self.size), x.dtype)
        self.edge_index = torch.stack([adjacency.pattern.row, adjacency.pattern.col]).long()
        self.edge_weight = adjacency.values

    def affinity(self, x: Features) -> SparseMatrix:
        """The weights from new points to their nearest indexed ones, `[new points, points]`."""
        queries = self.index.as_queries(x)
        square, neighbor = self.index.search(queries, min(self.k, self.size))
        if self.bandwidth not in (None, "auto"):  # Only ratios count: avoid underflow.
            square = square - square[:, :1]
        weight = self._weigh(square, neighbor, queries.usable).to(self.edge_weight.dtype)
        shape = (len(neighbor), self.size)
        return SparseMatrix.from_entries(
            _rows(neighbor), neighbor.flatten(), weight.flatten(), shape
        )

    def _radius(self, square: Tensor) -> Tensor:
        """The distance to the last neighbour that counts as local, or 0 if there is none."""
        # Among few points, the k-th neighbour lies in another cluster.
        return square[:, : math.isqrt(self.size)][:, -1:].sum(1).sqrt()

    def _weigh(self, square: Tensor, neighbor: Tensor, usable: Tensor) -> Tensor:
        if self.bandwidth is None:
            exponent = torch.zeros_like(square)
        elif self.bandwidth == "auto":
            relative = square / (self._radius(square)[:, None] * self.radius[neighbor])
            exponent = SHARPNESS * (relative.nan_to_num(0).clamp(NEAR, FAR) - NEAR)
        else:
            exponent = square / (2 * self.bandwidth**2)
        return torch.exp(-exponent) * (usable[:, None] & self.index.points.usable[neighbor])


def _rows(neighbor: Tensor) -> Tensor:
    return torch.arange(len(neighbor), device=neighbor.device).repeat_interleave(neighbor.size(1))


def knn_affinity(
    x: Tensor | SparseTensor,
    k: int = DEFAULT_K,
    *,
    metric: str = "euclidean",
    bandwidth: Bandwidth = "auto",
) -> tuple[Tensor, Tensor]:
    """Builds the weighted k-nearest-neighbour graph of feature vectors (Eq. 3.1 of Deng, 2021).

    Two points are joined if either is among the other's `k` nearest. The search is exact, runs on
    the device of `x`, and holds 32 MiB of distances at a time. Its time is quadratic in the number
    of points, except for dense Euclidean features of at most 8 dimensions on the CPU.

    Args:
        x: Finite features, `[num_nodes, num_features]`, dense or sparse.
        k: The number of neighbours. If there are too few points, all pairs are joined.
        metric: `"euclidean"`, or `"cosine"` for `d^2 = 1 - cos`. A row of zeros has no cosine, and
            gets no edge.
        bandwidth: `None` for weights of 1, or `sigma` for `exp(-d^2 / (2 sigma^2))`. `"auto"` is a
            Gaussian that adapts to the local density and ignores the scale of `x`: with `r` the
            distance to neighbour number `min(k, sqrt(num_nodes))` and `t = d^2 / (r_i r_j)`
            clamped to `[0.8, 1.5]`, the weight is `exp(-12 (t - 0.8))`.

    Returns:
        `edge_index`, sorted, with both directions and no loops, and `edge_weight`, in float64 if
        `x` is and otherwise in float32. The weights have no gradients.

    Example:
        >>> knn_affinity(torch.tensor([[0.0], [1.0], [3.0]]), k=1, bandwidth=None)[0]
        tensor([[0, 1, 1, 2],
                [1, 0, 2, 1]])
    """
    check_knn_arguments(k, metric, bandwidth)
    with torch.no_grad():
        features = read_features(x)
        if 0 in features.shape:
            raise ValueError(
                f"'x' has shape {list(features.shape)}. Give at least one point and one feature."
            )
        graph = NeighborGraph(features, k, metric, bandwidth)
    return graph.edge_index, graph.edge_weight
