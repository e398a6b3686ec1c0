"""Dropout for features and weights that may be sparse."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_mer.inputs import Adjacency
from pyg_mer.sparse.backends import traceable_backend, use_kernel
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.features import as_features, without_zeros
from pyg_mer.sparse.matrix import SparseMatrix

Dropped = TypeVar("Dropped", Tensor, SparseMatrix)


def dropout(x: Dropped, p: float, training: bool) -> Dropped:
    """Drops elements of a tensor, or the stored entries of a sparse matrix."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseMatrix):
        return x.with_values(dropout(x.values, p, training))
    return traceable_backend(x).dropout(x, p)


class Dropout(torch.nn.Dropout):
    """Dropout of a dense tensor on the named kernel."""

    def __init__(self, p: float, kernel: str = "auto") -> None:
        super().__init__(p)
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        with use_kernel(self.kernel):
            return dropout(x, self.p, self.training)


class InputDropout(Dropout):
    """Drops single features, and whole `rows`. It spends nothing on zeros if they are many."""

    def __init__(self, p: float, rows: float = 0.0, kernel: str = "auto") -> None:
        super().__init__(p, kernel)
        self.rows = rows
        self._cache = ContentCache()

    def forward(self, x: Adjacency) -> Any:
        with use_kernel(self.kernel):
            features: Any = as_features(x, self._cache)
            if not self.training or self.p == self.rows == 0:
                return features
            features = without_zeros(features, self._cache)
            if self.rows > 0:
                ones = torch.ones(features.shape[:-1], dtype=features.dtype, device=features.device)
                kept = dropout(ones, self.rows, True)
                sparse = isinstance(features, SparseMatrix)
                features = features.scaled(kept) if sparse else features * kept[..., None]
            return dropout(features, self.p, True)
