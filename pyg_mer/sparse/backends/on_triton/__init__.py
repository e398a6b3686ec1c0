"""The products and attention in Triton. Every other primitive is that of `on_torch`."""

import triton
from torch import Tensor

from pyg_mer.sparse.backends import on_torch

from .product import entry_dots, product
from .softmax import softmax, softmax_gradient


def __getattr__(name: str) -> object:
    return getattr(on_torch, name)


def runs_on(tensor: Tensor) -> bool:
    return tensor.is_cuda or (tensor.is_cpu and triton.knobs.runtime.interpret)
