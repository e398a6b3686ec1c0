"""The few primitives that every method reduces to, once for each kind of kernel.

A backend is a module with the functions of `on_torch`, which documents them and is the reference.
Formulas and gradients are written above this level.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyg_mer.checks import check_choice
from pyg_mer.sparse.backends import on_numba, on_torch

KERNELS = ("auto", "numba", "torch", "triton")


class _Choice(threading.local):
    def __init__(self) -> None:
        self.kernel = "auto"


choice = _Choice()


class use_kernel:
    """A context in which every method of this package runs on the named kernels.

    It holds for the current thread, and for the backward pass of what ran inside it. Activation
    checkpointing runs the forward pass again, so call `backward` inside the context too, or give
    the layers their `kernel`.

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
        check_choice("kernel", kernel, KERNELS)
        self.kernel = kernel

    def __enter__(self) -> None:
        self.before = choice.kernel
        if self.kernel != "auto":
            choice.kernel = self.kernel

    def __exit__(self, *_: object) -> None:
        choice.kernel = self.before


def backend(like: Tensor, kernel: str | None = None) -> Any:
    """The primitives for tensors on the device of `like`, of the named or the chosen kernel."""
    kernel = kernel or choice.kernel
    if kernel == "auto":
        return on_numba if like.is_cpu else on_torch
    if kernel == "torch":
        return on_torch
    found: Any
    if kernel == "numba":
        found, runs = on_numba, like.is_cpu
    elif find_spec("triton") is None:
        raise ValueError("kernel='triton' needs the triton package. Install it, or use 'auto'.")
    else:
        found = import_module("pyg_mer.sparse.backends.on_triton")
        runs = found.runs_on(like)
    if not runs:
        raise ValueError(
            f"kernel={kernel!r} cannot run on {like.device}. Use kernel='auto', which follows "
            "the device."
        )
    return found


def traceable_backend(like: Tensor) -> Any:
    """For primitives that bring their own gradient: a compiler sees only through torch's."""
    return on_torch if torch.compiler.is_compiling() else backend(like)


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd must see what is done with any of the tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return is_transformed()


def differentiable_backend(like: Tensor, *others: Tensor | None) -> Any:
    """For primitives without a gradient: autograd and compilers see through those of torch."""
    traced = torch.compiler.is_compiling() or needs_gradient(like, *others)
    return on_torch if traced else backend(like)


def trainable() -> AbstractContextManager[Any]:
    """For building what is kept: training could not use the tensors of inference mode later."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autograd is at work, which kernels cannot serve."""
    return torch._C._are_functorch_transforms_active() or is_forward_mode()


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0
