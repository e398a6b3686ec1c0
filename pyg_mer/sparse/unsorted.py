"""A matrix that is a plain list of entries, for programs that must run without this package."""

from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.matrix import SparseMatrix


@torch.compiler.assume_constant_result  # Under torch.compile, torch 2.11 always answers yes.
def is_exporting() -> bool:
    """Whether a program is being recorded that should hold only torch's own operators."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


@torch.compiler.assume_constant_result  # The compiler's own answer is always no.
def is_leaving_torch() -> bool:
    """Whether the recorded program cannot call this package's operators either."""
    return torch.jit.is_tracing() or torch.onnx.is_in_onnx_export()


class UnsortedPattern:
    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        self.row, self.col, self.shape = row.long(), col.long(), shape

    def unsort(self, values: Tensor) -> Tensor:
        return values


class UnsortedMatrix(SparseMatrix):
    """It multiplies as PyG's layers do, with a message for each entry."""

    pattern: Any

    def multiply(self, dense: Tensor, add: Tensor | None = None) -> Tensor:
        sent = dense.index_select(0, self.pattern.col).flatten(1).unflatten(1, (self.heads, -1))
        sent = (sent * self.values[..., None]).flatten(1)
        index = self.pattern.row[:, None].expand_as(sent)
        out = sent.new_zeros(self.shape[0], sent.size(1)).scatter_add(0, index, sent)
        out = out.to(dense.dtype).view(self.shape[0], *dense.shape[1:])
        return out if add is None else out + add

    __matmul__ = multiply
