"""A dense tensor that is mostly zeros, and that is written out only if something reads it."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pyg_mer import compat
from pyg_mer.sparse.matrix import SparseMatrix

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "requires_grad")
_METADATA = {
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__),
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
}


class Deferred(Tensor):
    """What dropout returns for a bag of words, so that a linear map can take its `matrix`.

    Any other use writes the dense tensor, and the object then becomes that plain tensor. Autograd
    looks at the object itself, so it would miss what was done to a stand-in.
    """

    matrix: SparseMatrix | None
    _dense: Tensor

    def __new__(cls, matrix: SparseMatrix) -> "Deferred":
        self = compat.tensor_without_memory(cls, matrix.shape, dtype=matrix.dtype, device="cpu")
        self.matrix = matrix
        return self

    def dense(self) -> Tensor:
        if self.matrix is not None:
            with compat.trainable():
                self._dense, self.matrix = self.matrix.to_dense(), None
        return self._dense

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _METADATA and args[0].matrix is not None:
            with compat.without_subclasses():
                return function(*args, **kwargs or {})
        args, kwargs = compat.map_instances(cls, cls._turn_plain, (args, kwargs or {}))
        return function(*args, **kwargs)

    def _turn_plain(self) -> Tensor:
        if type(self) is not Deferred:  # One call may name it twice.
            return self
        plain = self.dense()
        # torch refuses while it holds the tensor, as inside an `autograd.Function`.
        with suppress(RuntimeError), compat.without_subclasses(), compat.trainable():
            torch.utils.swap_tensors(
                self, plain.view_as(plain) if plain.requires_grad else plain.detach()
            )
            return self
        return plain

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = compat.map_instances(cls, cls.dense, (args, kwargs or {}))
        return function(*args, **kwargs)
