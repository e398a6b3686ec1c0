"""A function with one version for each kind of kernel, and the choice among them."""

import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Generic, ParamSpec, TypeVar

import numba
import torch
from torch import Tensor

from pyg_mer.checks import check_choice
from pyg_mer.compat import is_watched, needs_gradient

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
KERNELS = ("auto", "numba", "torch", "triton")
_ON_CPU = "torch" if numba.config.DISABLE_JIT else "numba"


class _Choice(threading.local):
    def __init__(self) -> None:
        self.kernel = "auto"


choice = _Choice()


class use_kernel:
    """A context in which every method of this package runs on the named kernels.

    It holds for the current thread, and for the backward pass of what ran inside it.

    Args:
        kernel: `"numba"` for the compiled CPU kernels, `"torch"` for torch's own operators on any
            device, or `"triton"` for CUDA. A kernel that cannot run on the input raises an error.
            `"auto"` keeps the present choice, which at first is `"numba"` on the CPU and `"torch"`
            elsewhere.

    Example:
        >>> from pyg_mer import serw_norm
        >>> with use_kernel("torch"):
        ...     edge_index, edge_serw = serw_norm(torch.tensor([[0, 1], [1, 0]]), heads=2)
    """

    def __init__(self, kernel: str) -> None:
        if kernel not in KERNELS:
            check_choice("kernel", kernel, KERNELS)
        self.kernel = kernel

    def __enter__(self) -> None:
        self.before = choice.kernel
        if self.kernel != "auto":
            choice.kernel = self.kernel

    def __exit__(self, *_: object) -> None:
        choice.kernel = self.before


def kernel_for(like: Tensor) -> str:
    """The kind of kernel that serves tensors on the device of `like`."""
    kernel = choice.kernel
    if kernel == "auto":
        return _ON_CPU if like.is_cpu else "torch"
    if kernel == "numba" and _ON_CPU != "numba":
        raise ValueError("kernel='numba' cannot run under NUMBA_DISABLE_JIT. Use kernel='auto'.")
    if kernel == "triton" and find_spec("triton") is None:
        raise ValueError("kernel='triton' needs the triton package. Install it, or use 'auto'.")
    runs = kernel == "torch" or like.is_cpu
    if kernel == "triton":  # Importing the module registers its versions.
        runs = import_module("pyg_mer.kernels.triton").runs_on(like)
    if not runs:
        raise ValueError(
            f"kernel={kernel!r} cannot run on {like.device}. Use kernel='auto', which follows "
            "the device."
        )
    return kernel


class Primitive(Generic[Arguments, Result]):
    """Decorates a function written in torch's operators, which runs on any device.

    That function is the documentation and the reference. Faster versions are registered with
    `numba` and `triton`, and a call picks one by the device of its first argument, which is a
    tensor or a tuple that starts with one. Whenever autograd or a compiler must see through the
    call, torch's version runs.
    """

    def __init__(self, portable: Callable[Arguments, Result]) -> None:
        self.portable = portable
        self.versions: dict[str, Callable[Arguments, Result]] = {}

    def numba(self, version: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        self.versions["numba"] = version
        return version

    def triton(self, version: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        self.versions["triton"] = version
        return version

    def __call__(self, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if is_watched() or needs_gradient(*arguments):
            return self.portable(*arguments, **named)
        first: Any = arguments[0]
        kernel = kernel_for(first[0] if isinstance(first, tuple) else first)
        return self.versions.get(kernel, self.portable)(*arguments, **named)


def precision(dtype: torch.dtype) -> torch.dtype:
    """The dtype of sums: float64 stays, and any other becomes float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32
