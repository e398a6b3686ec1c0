"""Approximate nearest neighbours from faiss, which searches only the clusters near a query."""

import math
from typing import Any

import torch
from torch import Tensor

SEARCHED_CLUSTERS = 16


class ClusterIndex:
    """An inverted file over the rows of `points` with the given ids. It is built on the CPU."""

    def __init__(self, points: Tensor, ids: Tensor) -> None:
        try:
            import faiss
        except ImportError as error:
            raise ImportError(
                "approximate=True needs faiss. Install pyg_mer's 'faiss' extra, or faiss-cpu."
            ) from error
        faiss.omp_set_num_threads(torch.get_num_threads())
        self.unit = float(points.norm(dim=1).median()) or 1.0
        rows, width = self._single(points[ids]).numpy(), points.size(1)
        clusters = min(2 * math.isqrt(len(ids)), len(ids))
        index: Any = faiss.index_factory(width, f"IVF{clusters},Flat")
        index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 64
        index.train(rows)
        index.add_with_ids(rows, ids.numpy(force=True))
        self.index = index

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared distances and ids, nearest first. A missing neighbour has the id -1."""
        index: Any = self.index
        rows = self._single(queries)
        index.nprobe = max(SEARCHED_CLUSTERS, 8 * k * index.nlist // index.ntotal)
        # Queries of one cluster read the same points, which then stay in the cache.
        order = torch.from_numpy(index.quantizer.assign(rows.numpy(), 1)).flatten().argsort()
        square, ids = (
            torch.from_numpy(found)[order.argsort()].to(queries.device)
            for found in index.search(rows[order].numpy(), k)
        )
        return (square.double() * self.unit**2).masked_fill_(ids < 0, torch.inf), ids

    def _single(self, points: Tensor) -> Tensor:
        """In a unit in which faiss's float32 can square them."""
        return (points / self.unit).clamp_(-1e15, 1e15).float().cpu()
