"""Batches of small dense systems."""

from collections.abc import Callable

import torch
from torch import Tensor


def one_by_one(function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    """Applies a function that factorises a matrix, such as `solve`, along the first dimension.

    After `torch.set_num_threads`, MKL can hang on a whole batch of large LU factorisations.
    """
    return torch.stack(list(map(function, *batches)))
