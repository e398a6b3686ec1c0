"""Products of a tall dense matrix, on the faster of torch's two libraries for them.

On AMD processors torch's matrix product leaves AVX-512 unused, and its convolution does not. There
a large product takes half as long as a convolution with a 1 x 1 window.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

_CONVOLUTION_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
)
# A convolution takes milliseconds to set up for every new shape.
_FEWEST_MULTIPLICATIONS = 2**29
_FEWEST_COLUMNS = 32


def _convolves(x: Tensor, width: int) -> bool:
    return (
        _CONVOLUTION_IS_FASTER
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
