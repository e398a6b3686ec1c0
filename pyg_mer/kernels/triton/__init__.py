"""The primitives in Triton. Importing this package registers them."""

import triton
from torch import Tensor

from pyg_mer.kernels.triton import attention, reductions

__all__ = ["attention", "reductions", "runs_on"]


def runs_on(tensor: Tensor) -> bool:
    return tensor.is_cuda or (tensor.is_cpu and triton.knobs.runtime.interpret)
