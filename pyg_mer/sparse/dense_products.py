"""Products of a tall dense matrix, on the faster of torch's two libraries for them.

On AMD processors torch's matrix product leaves AVX-512 unused, and its convolution does not. There
a large product takes half as long as a convolution with a 1 x 1 window.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d
from torch.nn.grad import conv2d_weight

AVX512_GOES_UNUSED = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
)
# A convolution takes milliseconds to set up for every new shape.
_FEWEST_MULTIPLICATIONS = 2**29
_FEWEST_COLUMNS = 32
_BLOCK_ROWS = 2**13


def _convolves(x: Tensor, width: int) -> bool:
    return (
        AVX512_GOES_UNUSED
        and not torch.compiler.is_compiling()
        and x.numel() * width >= _FEWEST_MULTIPLICATIONS
        and (x.is_cpu and x.dtype == torch.float32 and x.dim() == 2)
        and min(width, x.size(1)) >= _FEWEST_COLUMNS
        and not torch.is_autocast_enabled("cpu")
    )


def _as_image(x: Tensor) -> Tensor:
    """One pixel a row, with the channels last in memory."""
    return x.contiguous()[None, None].permute(0, 3, 1, 2)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`."""
    if not _convolves(x, weight.size(0)):
        return torch.nn.functional.linear(x, weight)
    out = conv2d(_as_image(x), weight[:, :, None, None])
    return out.permute(0, 2, 3, 1).reshape(x.size(0), -1)


def _rounds_float32(device: torch.device) -> bool:
    """Whether the caller has let torch multiply float32 as TF32 or bfloat16."""
    backends: Any = torch.backends
    on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv
    operators = on_cpu if device.type == "cpu" else (backends.cuda.matmul,)
    return any(each.fp32_precision not in ("none", "ieee") for each in operators)


def full_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` in the dtype of `left`, and with all of its precision."""
    # Changing torch's setting for a moment would change it for the caller's other threads.
    if _rounds_float32(left.device):
        return (left.double() @ right.double()).to(left.dtype)
    return linear(left, right.to(left.dtype).T)


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """`left^T right` for tall matrices. Blocks of rows add up in float64, to bound the error."""
    total = left.new_zeros(left.size(1), right.size(1), dtype=torch.float64)
    for ours, theirs in zip(left.split(_BLOCK_ROWS), right.split(_BLOCK_ROWS), strict=True):
        if _rounds_float32(left.device):
            total.addmm_(ours.double().T, theirs.double())
        elif _convolves(theirs, ours.size(1)):
            shape = (*total.shape, 1, 1)
            total += conv2d_weight(_as_image(theirs), shape, _as_image(ours))[:, :, 0, 0]
        else:
            total += ours.T @ theirs
    return total
