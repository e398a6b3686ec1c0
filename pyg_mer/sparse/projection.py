"""The linear map of a layer, for features that may be sparse."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_mer.inputs import check_dtype, check_width
from pyg_mer.limits import check_fits_memory, check_layer_fits
from pyg_mer.sparse.backends import backend, is_transformed
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.dense_products import AVX512_GOES_UNUSED, linear
from pyg_mer.sparse.features import Features, as_features, without_zeros
from pyg_mer.sparse.unsorted import is_exporting


def dense_projection(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`, compiled where the weights are few and torch leaves AVX-512 unused."""
    out = None
    recorded = torch.compiler.is_compiling() or is_exporting() or is_transformed()
    if AVX512_GOES_UNUSED and not recorded and type(x) is Tensor:
        out = backend(x).narrow_linear(x, weight)
    return linear(x, weight) if out is None else out


def project(x: Features, weight: Tensor, cache: ContentCache) -> Tensor:
    """`x @ weight.T`, at a cost that follows the non-zeros of `x` if they are few."""
    check_width("x", x, weight.size(1), "in_channels")
    features = as_features(x, cache)
    if not is_exporting():
        check_fits_memory(
            features.shape[-2] * weight.size(0) * weight.itemsize,
            weight.device,
            "'heads' times 'out_channels' is too wide for the rows of 'x'",
            "Use a narrower layer, or mini-batches.",
        )
    if features.dtype == weight.dtype:
        features = without_zeros(features, cache)
    elif isinstance(features, Tensor):
        check_dtype("x", features, weight.dtype)
    if isinstance(features, Tensor):
        return dense_projection(features, weight)
    out, device = features @ weight.t(), weight.device.type
    autocast = out.dtype == torch.float32 and torch.is_autocast_enabled(device)
    return out.to(torch.get_autocast_dtype(device)) if autocast else out


class Projection(Linear):
    """PyG's `Linear` with Glorot weights and no bias, for dense or sparse features."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self._cache = ContentCache()

    @classmethod
    def adopt(cls, linear: Any) -> None:
        """Turns PyG's `Linear` without a bias into one of these, in place."""
        if type(linear) is Linear and linear.bias is None:
            linear.__class__ = cls
            linear._cache = ContentCache()

    def initialize_parameters(self, module: torch.nn.Module, inputs: tuple[Features]) -> None:
        check_layer_fits(inputs[0].size(-1), self.out_channels, 1)
        super().initialize_parameters(module, inputs)

    def forward(self, x: Features) -> Tensor:
        return project(x, self.weight, self._cache)


def residual_and_bias(res: Any, x: Features | None, bias: Tensor | None) -> Tensor | None:
    """What a layer adds to its aggregation."""
    if res is None or x is None:
        return bias
    return res(x) if bias is None else res(x) + bias


def mean_of_heads(x: Tensor, heads: int) -> Tensor:
    """From `[..., heads * channels]` to `[..., channels]`."""
    return x.unflatten(-1, (heads, -1)).mean(-2)
