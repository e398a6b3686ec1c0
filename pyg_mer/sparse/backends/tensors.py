"""What every backend, and the operators above them, must know about a tensor."""

import torch
from torch import Tensor


def precision(dtype: torch.dtype) -> torch.dtype:
    """The dtype of sums: float64 stays, and any other becomes float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def is_batched(grad: Tensor) -> bool:
    """Whether this stands for many gradients at once, as in a vectorised Jacobian."""
    return not torch._C._has_storage(grad)
