"""Sends a model's dropout and linear maps to this package's kernels, while the model is called."""

import inspect
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pyg_mer import compat
from pyg_mer.linalg.dense import FEWEST_MULTIPLICATIONS, linear
from pyg_mer.nn.dropout import dropout, dropout_as_if_dense
from pyg_mer.sparse import SparseMatrix
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.deferred import Deferred
from pyg_mer.sparse.features import without_zeros

# On fewer elements, torch's own dropout returns before ours has started.
FEWEST_ELEMENTS = 2**12
# In evaluation these have a fast path with other values for padding, which any mode or hook shuts.
TRANSFORMERS = (
    torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer, torch.nn.MultiheadAttention,
)  # fmt: skip


class DenseSteps(TorchFunctionMode):
    """Lasts for one call of `owner`, whose frame is `caller`, in one thread."""

    def __init__(self, hook: "Begin", owner: torch.nn.Module, caller: FrameType) -> None:
        super().__init__()
        # A mode that an interrupt leaves behind must not keep the model and its inputs alive.
        self.hook, self.owner, self.caller = weakref.proxy(hook), weakref.ref(owner), id(caller)

    def is_running(self) -> bool:
        """While an interrupt's traceback is kept, the mode outlives its call and must idle."""
        frame = inspect.currentframe()
        while frame is not None and id(frame) != self.caller:
            frame = frame.f_back
        return frame is not None and frame.f_locals.get("self", self) is self.owner()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear or function is functional.dropout:
            faster: Any = self._linear if function is functional.linear else self._dropout
            if not compat.is_watched() and (out := faster(*args, **kwargs or {})) is not None:
                return out
        return function(*args, **kwargs) if kwargs else function(*args)

    # Checkpointing runs a part of the model again during the backward pass, where this mode may be
    # off. Both runs must save the same tensors and draw the same mask, so both are left to torch.

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if weight.dim() != 2 or input.numel() * weight.size(0) < FEWEST_MULTIPLICATIONS:
            return None
        if not self.is_running() or compat.saves_through_hooks():
            return None
        if input.dim() < 2 or input.size(-1) != weight.size(1) or torch.is_autocast_enabled("cpu"):
            return None
        tensors = weight, *([] if bias is None else [bias])
        if not all(_is_usual(each) and each.dtype == input.dtype for each in tensors):
            return None
        if isinstance(input, Deferred):
            x = input.matrix or input.dense()
        elif _is_usual(input):
            x = without_zeros(input, self.hook.cache)
        else:
            return None
        return (
            x.multiply(weight.t(), bias) if isinstance(x, SparseMatrix) else linear(x, weight, bias)
        )

    def _dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor | None:
        if not (training and 0 < p < 1 and self.is_running()):
            return None
        if not self.hook.fast_dropout or compat.may_run_again():
            return None
        if isinstance(input, Deferred) and input.matrix is not None and not inplace:
            return Deferred(dropout_as_if_dense(input.matrix, p))
        if not (_is_usual(input) and input.is_contiguous()) or input.numel() < FEWEST_ELEMENTS:
            return None
        if inplace:
            return input.copy_(dropout(input, p, True))
        x = without_zeros(input, self.hook.cache)
        return dropout(x, p, True) if isinstance(x, Tensor) else Deferred(dropout_as_if_dense(x, p))


def _is_usual(tensor: Tensor) -> bool:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return dense and tensor.is_cpu and compat.is_plain(tensor) and tensor.is_floating_point()


class Begin:
    """The forward pre-hook that turns the mode on, unless an enclosing call has."""

    def __init__(self, model: torch.nn.Module, fast_dropout: bool) -> None:
        self.fast_dropout = fast_dropout
        self.transformers = [each for each in model.modules() if isinstance(each, TRANSFORMERS)]
        self.cache = ContentCache()

    def __call__(self, module: torch.nn.Module, arguments: tuple[Any, ...]) -> Any:
        if compat.is_watched():
            return None
        if (mode := compat.find_mode(DenseSteps)) is not None:
            if mode.is_running():
                return None
            compat.remove_mode(mode)
        if not all(each.training for each in self.transformers):
            return None
        # On another device the mode could only slow every call of torch.
        if not next(module.parameters(), torch.empty(0, device="cpu")).is_cpu:
            return None
        held = _Arguments(arguments)
        held.mode = DenseSteps(self, module, sys._getframe(1)).__enter__()
        return held


class _Arguments(tuple[Any, ...]):
    """A call's arguments, which its frame frees even if an interrupt skips every forward hook."""

    mode: DenseSteps | None = None

    def __del__(self) -> None:
        mode = self.mode
        if mode is not None and compat.find_mode(DenseSteps) is mode and not mode.is_running():
            compat.remove_mode(mode)


def end(module: torch.nn.Module, *_: Any) -> None:
    """The forward hook that turns the mode off again."""
    if not compat.is_compiling():
        mode = compat.find_mode(DenseSteps)
        if mode is not None and mode.owner() is module:
            compat.remove_mode(mode)
