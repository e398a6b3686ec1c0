"""The linear map of a layer, for features that may be sparse."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.dense_products import linear
from pyg_mer.sparse.features import Features, without_zeros


def project(x: Features, weight: Tensor, cache: ContentCache) -> Tensor:
    """`x @ weight.T`, at a cost that follows the non-zeros of `x` if they are few."""
    if x.size(-1) != weight.size(1):
        raise ValueError(
            f"'x' has {x.size(-1)} features but the layer takes {weight.size(1)}. "
            "Set 'in_channels' to match, or to -1."
        )
    features = without_zeros(x, cache) if x.dtype == weight.dtype else x
    if isinstance(features, Tensor):
        return linear(features, weight)
    out, device = features @ weight.t(), weight.device.type
    autocast = out.dtype == torch.float32 and torch.is_autocast_enabled(device)
    return out.to(torch.get_autocast_dtype(device)) if autocast else out


class Projection(Linear):
    """PyG's `Linear` with Glorot weights and no bias, for dense or sparse features."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self._cache = ContentCache()

    def forward(self, x: Features) -> Tensor:
        return project(x, self.weight, self._cache)
