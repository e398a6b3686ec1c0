"""The fused multi-head product as torch operators, differentiable to any order.

Being operators keeps them whole under `torch.compile`, `torch.export` and autocast.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse import torch_kernel

KERNELS = ("torch", "triton")


@cache
def _triton_kernel() -> ModuleType | None:
    return import_module("pyg_mer.sparse.triton_kernel") if find_spec("triton") else None


def choose_kernel(name: str, dense: Tensor) -> ModuleType:
    """Triton where it is asked for, installed and able; torch's own operators otherwise."""
    kernel = _triton_kernel() if name == "triton" else None
    return kernel if kernel is not None and kernel.supports(dense) else torch_kernel


def run_product(ptr: Tensor, index: Tensor, values: Tensor, dense: Tensor, kernel: str) -> Tensor:
    """The product outside autograd."""
    if values.numel() == 0 or dense.numel() == 0 or dense.is_meta:
        return dense.new_zeros(len(ptr) - 1, *dense.shape[1:])
    return choose_kernel(kernel, dense).product(ptr, index, values, dense)


def _product(
    dense: Tensor,
    values: Tensor,
    values_by_col: Tensor | None,
    row_ptr: Tensor,
    col: Tensor,
    col_ptr: Tensor,
    row: Tensor,
    col_order: Tensor,
    transpose: bool,
    kernel: str,
) -> Tensor:
    """Multiplies `dense` by the matrix, or by its transpose. `values` are in row order.

    `values_by_col`, if given, is `values[:, col_order]` and saves computing that.
    """
    if not transpose:
        return run_product(row_ptr, col, values, dense, kernel)
    if values_by_col is None:
        values_by_col = values.index_select(1, col_order)
    return run_product(col_ptr, row, values_by_col, dense, kernel)


product = torch.library.custom_op("pyg_mer::product", _product, mutates_args=())


@torch.library.custom_op("pyg_mer::entry_dots", mutates_args=())
def entry_dots(
    left: Tensor,
    right: Tensor,
    row_ptr: Tensor,
    col: Tensor,
    col_ptr: Tensor,
    row: Tensor,
    col_order: Tensor,
    kernel: str,
) -> Tensor:
    """For every head and entry `(i, j)`, the dot product of `left[i]` and `right[j]`."""
    if col.numel() == 0 or left.numel() == 0:
        return _new_dots(left, right, row_ptr, col).zero_()
    return choose_kernel(kernel, left).entry_dots(row_ptr, col, left, right)


@product.register_fake
def _new_product(dense: Tensor, *arguments: Any) -> Tensor:
    _, _, row_ptr, _, col_ptr, _, _, transpose, _ = arguments
    ptr = col_ptr if transpose else row_ptr
    return dense.new_empty(ptr.size(0) - 1, *dense.shape[1:])


def _new_dots(left: Tensor, right: Tensor, row_ptr: Tensor, col: Tensor, *_: Any) -> Tensor:
    dtype = torch.promote_types(left.dtype, torch.float32)
    return left.new_empty(left.size(1), col.size(0), dtype=dtype)


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    dense, values, *tensors, ctx.transpose, ctx.kernel = inputs
    # Fixed weights need no activation for the backward pass: much of the memory saving.
    ctx.save_for_backward(dense if values.requires_grad else None, values, *tensors)


def _product_backward(
    multiply: Callable[..., Tensor], ctx: Any, grad: Tensor
) -> tuple[Tensor | None, ...]:
    dense, values, values_by_col, *structure = ctx.saved_tensors
    dense_grad = values_grad = None
    if ctx.needs_input_grad[0]:
        dense_grad = multiply(
            grad, values, values_by_col, *structure, not ctx.transpose, ctx.kernel
        )
    if ctx.needs_input_grad[1]:
        left, right = (dense, grad) if ctx.transpose else (grad, dense)
        values_grad = entry_dots(left, right, *structure, ctx.kernel).to(values.dtype)
    return dense_grad, values_grad, *[None] * 8


def _save_dots(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.kernel = inputs
    ctx.save_for_backward(*tensors)


def _dots_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    left, right, *structure = ctx.saved_tensors
    left_grad = product(right, grad, None, *structure, False, ctx.kernel)
    right_grad = product(left, grad, None, *structure, True, ctx.kernel)
    return left_grad, right_grad, *[None] * 6


entry_dots.register_fake(_new_dots)
product.register_autograd(partial(_product_backward, product), setup_context=_save_product)
entry_dots.register_autograd(_dots_backward, setup_context=_save_dots)


class EagerProduct(torch.autograd.Function):
    """`product` without the dispatch of a custom operator, which a small graph would notice."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        output = _product(*inputs)
        _save_product(ctx, inputs, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _product_backward(EagerProduct.apply, ctx, grad)
