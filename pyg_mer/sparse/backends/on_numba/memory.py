"""The tensors that kernels write to."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

_CPU = torch.device("cpu")
_HUGE_PAGE = 2**21
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Asks Linux for huge pages, as NumPy does: faulting in small ones outlasts most kernels."""
    out = torch.empty(*shape, dtype=dtype, device=_CPU)
    if out.nbytes >= 2 * _HUGE_PAGE and _madvise is not None:
        skipped = -out.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(out.data_ptr() + skipped), out.nbytes - skipped
        _madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return out
