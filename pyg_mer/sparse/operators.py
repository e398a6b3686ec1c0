"""The backends' primitives as operators that are differentiable to any order.

A pattern travels as the five tensors of `Pattern.for_operators`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_mer.sparse.backends import backend, is_forward_mode, needs_gradient
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.tensors import is_batched, precision


class Operator:
    """A function with its gradient, which stays whole under `torch.compile` and `torch.export`.

    Outside those it skips the dispatch of a custom operator, which a small graph would notice.
    Gradients can reach the first four arguments.
    """

    def __init__(
        self,
        forward: Callable[..., Any],
        fake: Callable[..., Any],
        save: Callable[..., None] | None = None,
        backward: Callable[..., tuple[Tensor | None, ...]] | None = None,
    ) -> None:
        name = forward.__name__.lstrip("_")
        self.registered = torch.library.custom_op(f"pyg_mer::{name}", forward, mutates_args=())
        self.registered.register_fake(fake)
        self.forward = self.eager = forward
        if save is None or backward is None:
            return
        self.registered.register_autograd(backward, setup_context=save)

        def run(ctx: Any, *inputs: Any) -> Tensor:
            output = forward(*inputs)
            save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(run), "backward": staticmethod(backward)}
        function: Any = type(name, (torch.autograd.Function,), methods)
        self.eager = function.apply

    def __call__(self, first: Tensor, *rest: Any) -> Any:
        if is_forward_mode():  # An operator without a rule for it would give tangents of zero.
            raise NotImplementedError(
                "The sparse kernels have no forward-mode gradients. Use torch.autograd.grad."
            )
        # A compiler traces backward passes on subclasses of Tensor.
        if (
            torch.compiler.is_compiling()
            or type(first) not in (Tensor, torch.nn.Parameter)
            or is_batched(first)
        ):
            return self.registered(first, *rest)
        watched = needs_gradient(first, *[each for each in rest[:3] if isinstance(each, Tensor)])
        return (self.eager if watched else self.forward)(first, *rest)


def _product(
    dense: Tensor, values: Tensor, values_by_col: Tensor | None, add: Tensor | None,
    row_ptr: Tensor, col: Tensor, col_ptr: Tensor | None, row: Tensor | None, order: Tensor | None,
    transpose: bool, kernel: str,
) -> Tensor:  # fmt: skip
    """The matrix, or its transpose, times `dense`, plus `add`. `values` are in row order.

    `values_by_col`, if given, is `values[order]`, and saves reading those at random.
    """
    axis = Compressed(row_ptr, col)
    if transpose:
        assert col_ptr is not None and row is not None
        axis = Compressed(col_ptr, row, order if values_by_col is None else None)
        values = values if values_by_col is None else values_by_col
    primitives = backend(dense, kernel)
    if values.numel() == 0 or dense.numel() == 0 or dense.is_meta:
        out = dense.new_zeros(axis.size, dense.size(1))
        return out if add is None else out.add_(add)
    return primitives.product(axis, values.to(precision(dense.dtype)), dense, add)


def _new_product(dense: Tensor, *arguments: Any) -> Tensor:
    _, _, _, row_ptr, _, col_ptr, _, _, transpose, _ = arguments
    return dense.new_empty((col_ptr if transpose else row_ptr).size(0) - 1, dense.size(1))


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    dense, values, values_by_col, add, *structure, ctx.transpose, ctx.kernel = inputs
    ctx.adds_one_row = add is not None and add.dim() == 1
    # Fixed weights need no activation for the backward pass: much of the memory saving.
    ctx.save_for_backward(
        dense if values.requires_grad else None, values, values_by_col, *structure
    )


def _product_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dense, values, values_by_col, *structure = ctx.saved_tensors
    grad = grad.contiguous()
    dense_grad = values_grad = add_grad = None
    if ctx.needs_input_grad[0]:
        matrix = (values, values_by_col, None, *structure)
        dense_grad = product(grad, *matrix, not ctx.transpose, ctx.kernel)
    if ctx.needs_input_grad[1]:
        left, right = (dense, grad) if ctx.transpose else (grad, dense)
        dots = entry_dots(left, right, *structure, values.shape[1:].numel(), ctx.kernel)
        values_grad = dots.view_as(values).to(values.dtype)
    if ctx.needs_input_grad[3]:
        add_grad = grad.sum(0) if ctx.adds_one_row else grad
    return dense_grad, values_grad, None, add_grad, *[None] * 7


def _entry_dots(
    left: Tensor, right: Tensor,
    row_ptr: Tensor, col: Tensor, col_ptr: Tensor | None, row: Tensor | None, order: Tensor | None,
    heads: int, kernel: str,
) -> Tensor:  # fmt: skip
    """For every entry `(i, j)` and head, the dot product of `left[i]` and `right[j]`."""
    if col.numel() == 0 or left.numel() == 0 or left.is_meta:
        return left.new_zeros(col.size(0), heads, dtype=precision(left.dtype))
    return backend(left, kernel).entry_dots(Compressed(row_ptr, col), left, right, heads)


def _new_dots(left: Tensor, right: Tensor, row_ptr: Tensor, col: Tensor, *rest: Any) -> Tensor:
    return left.new_empty(col.size(0), rest[-2], dtype=precision(left.dtype))


def _save_dots(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, ctx.kernel = inputs
    ctx.save_for_backward(*tensors)


def _dots_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    left, right, *structure = ctx.saved_tensors
    left_grad = product(right, grad, None, None, *structure, False, ctx.kernel)
    right_grad = product(left, grad, None, None, *structure, True, ctx.kernel)
    return left_grad, right_grad, *[None] * 7


product = Operator(_product, _new_product, _save_product, _product_backward)
entry_dots = Operator(_entry_dots, _new_dots, _save_dots, _dots_backward)
