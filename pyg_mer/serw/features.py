"""Projection and dropout for features that may be sparse."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_mer.checks import check_is_tensor
from pyg_mer.inputs import Adjacency, feature_entries, is_matrix, matrix_shape
from pyg_mer.sparse import Features, Pattern, SparseMatrix
from pyg_mer.sparse.cache import ContentCache

Dropped = TypeVar("Dropped", Tensor, SparseMatrix)


def as_features(x: Adjacency | SparseMatrix, cache: ContentCache) -> Features:
    """Dense features as they are, and sparse ones on a pattern that is sorted once."""
    if isinstance(x, SparseMatrix):
        return x
    if is_matrix(x):
        return _as_matrix(x, cache)
    check_is_tensor("x", x)
    if x.dim() < 2:
        raise ValueError(
            f"'x' must have shape [..., num_nodes, num_features], but has {list(x.shape)}. "
            "Give every node one row."
        )
    return x


@torch.compiler.disable(reason="torch.compile does not trace sparse tensors.")
def _as_matrix(x: Adjacency, cache: ContentCache) -> SparseMatrix:
    shape = matrix_shape(x)
    if isinstance(x, Tensor) and x.layout == torch.sparse_csr and x.values().dim() == 1:
        # Its own indices identify it, which saves expanding the rows at every step.
        indices, values = [x.crow_indices(), x.col_indices()], x.values()
        compressed = True
    else:
        *indices, values = feature_entries(x)
        compressed = False
    pattern = cache.get(
        indices, (shape, compressed), lambda: Pattern.from_entries(*feature_entries(x)[:2], shape)
    )
    return SparseMatrix(
        pattern, pattern.sort(values if values.is_floating_point() else values.float())
    )


def dropout(x: Dropped, p: float, training: bool) -> Dropped:
    """Drops elements of a tensor, or the stored entries of a sparse matrix."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseMatrix):
        return x.with_values(_drop(x.values, p))
    return _drop(x, p)


def _drop(values: Tensor, p: float) -> Tensor:
    if not values.is_cpu or p == 1 or torch.compiler.is_compiling():
        return torch.nn.functional.dropout(values, p)
    # torch's CPU generator would take half of a training step. It seeds a far faster one, so
    # `torch.manual_seed` still decides the result.
    generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    bits = generator.random_raw(values.numel() // 2 + 1).view(np.int32)[: values.numel()]
    kept = torch.from_numpy(bits >= int(p * 2**32) - 2**31).view(torch.uint8).view(values.shape)
    return values * kept.to(values.dtype).div_(1 - p)


class Dropout(torch.nn.Dropout):
    """Drops single features, and whole `rows`. It leaves the zeros of sparse features alone."""

    def __init__(self, p: float, rows: float = 0.0) -> None:
        super().__init__(p)
        self.rows = rows
        self._cache = ContentCache()

    def forward(self, x: Adjacency) -> Any:
        features: Any = as_features(x, self._cache)
        if self.training and self.rows > 0:
            ones = torch.ones(features.shape[:-1], dtype=features.dtype, device=features.device)
            kept = _drop(ones, self.rows)
            sparse = isinstance(features, SparseMatrix)
            features = features.scaled(kept) if sparse else features * kept[..., None]
        return dropout(features, self.p, self.training)


class Projection(Linear):
    """PyG's `Linear` with Glorot weights and no bias, for dense or sparse features."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False, weight_initializer="glorot")

    def forward(self, x: Features) -> Tensor:
        if x.size(-1) != self.weight.size(1):
            raise ValueError(
                f"'x' has {x.size(-1)} features but the layer takes {self.weight.size(1)}. "
                "Set 'in_channels' to match, or to -1."
            )
        return x @ self.weight.t() if isinstance(x, SparseMatrix) else super().forward(x)
