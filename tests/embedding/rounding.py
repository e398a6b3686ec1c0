"""Reduced precision for float32 products, on hardware that ignores torch's setting too."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode

PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "mv", "convolution", "convolution_backward"}


class _RoundedOperands(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def rounded(value):
            is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
            return value.bfloat16().float() if is_dense and value.dtype == torch.float32 else value

        sparse = any(getattr(each, "layout", torch.strided) != torch.strided for each in args)
        if func.overloadpacket.__name__ in PRODUCTS and not sparse:
            args = [rounded(each) for each in args]
        return func(*args, **(kwargs or {}))


@contextmanager
def medium_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        with _RoundedOperands():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")
