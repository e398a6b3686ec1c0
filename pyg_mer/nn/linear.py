"""The linear maps of a layer, for features that may be sparse."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pyg_mer import compat
from pyg_mer.devices import is_autocasting
from pyg_mer.inputs import check_dtype, check_width
from pyg_mer.limits import FITS_ANYWHERE, check_fits_memory, read_layer_sizes
from pyg_mer.linalg.dense import linear
from pyg_mer.sparse import Features
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.features import FEWEST_SEARCHED_COLUMNS, without_zeros

_FORWARD = Linear.forward


def is_stock_linear(module: Linear) -> bool:
    return type(module).forward is _FORWARD


def is_plain_linear(module: Linear, x: Features) -> bool:
    """Whether the module does no more than multiply by its weight. A lazy one gets its width."""
    if not is_stock_linear(module):
        return False
    if module.in_channels <= 0:
        read_layer_sizes(x.shape[-1], module.out_channels, 1)
        module.initialize_parameters(module, (x,))
    return compat.is_untouched(module)


def project(module: Linear, x: Features, cache: ContentCache, add: Tensor | None = None) -> Tensor:
    """`module(x) + add`, where `add` is a bias or is shaped like the result."""
    if not is_plain_linear(module, x):
        if not isinstance(x, Tensor):
            x = x.to_dense() if x.pattern.of_dense else x.to_torch()
        out = module(x)
        return out if add is None else out + add
    bias = module.bias
    if add is not None and bias is not None:
        return multiply(x, module.weight, bias, cache) + add
    return multiply(x, module.weight, bias if add is None else add, cache)


def multiply(x: Features, weight: Tensor, add: Tensor | None, cache: ContentCache) -> Tensor:
    """`x @ weight.T + add`, at a cost that follows the non-zeros of `x` if they are few."""
    width, channels = weight.shape
    if x.shape[-1] != channels:
        check_width("x", x, channels, "in_channels")
    if not compat.is_watched() and (size := x.shape[-2] * width * weight.itemsize) > FITS_ANYWHERE:
        cause = "'heads' times 'out_channels' is too wide for the rows of 'x'"
        check_fits_memory(size, weight.device, cause, "Use a narrower layer, or mini-batches.")
    if x.dtype != weight.dtype:
        if isinstance(x, Tensor):
            check_dtype("x", x, weight.dtype)
    elif channels >= FEWEST_SEARCHED_COLUMNS:
        x = without_zeros(x, cache)
    if isinstance(x, Tensor):
        return linear(x, weight, add)
    out, device = x.multiply(weight.t(), add), weight.device.type
    autocast = out.dtype == torch.float32 and is_autocasting(weight.device)
    return out.to(torch.get_autocast_dtype(device)) if autocast else out


def residual_and_bias(
    res: Linear | None, x: Features | None, bias: Tensor | None, cache: ContentCache
) -> Tensor | None:
    """What a layer adds to its aggregation. Under autocast the bias keeps its precision."""
    if res is None or x is None:
        return bias
    if bias is not None and is_autocasting(bias.device):
        return project(res, x, cache) + bias
    return project(res, x, cache, bias)


def mean_of_heads(x: Tensor, heads: int) -> Tensor:
    """From `[..., heads * channels]` to `[..., channels]`."""
    return x.unflatten(-1, (heads, -1)).mean(-2)
