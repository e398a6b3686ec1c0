"""The products and the softmax in Triton. Importing this package registers them."""

import triton
from torch import Tensor

from pyg_mer.kernels.triton import product, softmax

__all__ = ["product", "runs_on", "softmax"]


def runs_on(tensor: Tensor) -> bool:
    return tensor.is_cuda or (tensor.is_cpu and triton.knobs.runtime.interpret)
