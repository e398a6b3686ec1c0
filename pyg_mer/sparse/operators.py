"""The primitives of sparse algebra as operators that are differentiable to any order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pyg_mer.compat import is_compiling, is_forward_mode, is_plain
from pyg_mer.kernels import Compressed, attention, precision, use_kernel
from pyg_mer.kernels import extremes as extreme
from pyg_mer.kernels import product as products
from pyg_mer.kernels.primitive import choice

Gradients = Sequence[Tensor | None]
_AXES = "Tensor row_ptr, Tensor col, Tensor col_ptr, Tensor row, Tensor order, str kernel"


class Axes(Protocol):
    """What an operator needs of a `Pattern`."""

    @property
    def by_row(self) -> Compressed: ...

    @property
    def by_col(self) -> Compressed: ...


class _FlatAxes(NamedTuple):
    by_row: Compressed
    by_col: Compressed

    @classmethod
    def of(cls, tensors: Sequence[Any]) -> "_FlatAxes":
        return cls(Compressed(*tensors[:2]), Compressed(*tensors[2:5]))


class Operator:
    """Decorates a function of a pattern and further arguments, so that compilers keep it whole.

    Outside a compiler it skips the dispatch of a custom operator, which a small graph would notice.
    Without a `gradient`, autograd sees through the primitives that the function calls.

    Args:
        schema: The arguments after the pattern and the results, in torch's notation.
        empty: Takes the function's arguments, and makes tensors of the shapes of its results.
        overwrites: Whether the function may return its first tensor, with the result in it.
    """

    def __init__(self, schema: str, empty: Callable[..., Any], overwrites: bool = False) -> None:
        self.schema, self.empty, self.overwrites = schema, empty, overwrites

    def define(self, function: Callable[..., Any]) -> "Operator":
        def flat(*inputs: Any) -> Any:
            with use_kernel(inputs[5]):
                first = (
                    inputs[6].clone(memory_format=torch.contiguous_format)
                    if self.overwrites
                    else inputs[6]
                )
                return function(_FlatAxes.of(inputs), first, *inputs[7:])

        self.name, self.forward, self.recorded = function.__name__.lstrip("_"), function, function
        self.registered = torch.library.custom_op(
            f"pyg_mer::{self.name}",
            flat,
            mutates_args=(),
            schema=f"({_AXES}, {self.schema}",
            tags=[torch.Tag.cudagraph_unsafe],  # A product may look for repeated entries.
        )
        self.registered.register_fake(lambda *given: self.empty(_FlatAxes.of(given), *given[6:]))
        return self

    def gradient(self, keep: Callable[..., Sequence[Any]]) -> Callable[[Callable[..., Any]], None]:
        """Decorates `backward(pattern, needed, grad, *keep(result, *arguments))`.

        `needed` tells which arguments want a gradient. It returns those of the leading arguments.
        """

        def save(ctx: Any, kernel: str, kept: Sequence[Any], *more: Tensor) -> None:
            ctx.kernel = kernel
            ctx.constants = [None if isinstance(each, Tensor) else each for each in kept]
            ctx.save_for_backward(*[e if isinstance(e, Tensor) else None for e in kept], *more)

        def register(backward: Callable[..., Gradients]) -> None:
            def run_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
                saved, skipped = ctx.saved_tensors, 6 if ctx.axes is None else 1
                kept = [c if s is None else s for c, s in zip(ctx.constants, saved, strict=False)]
                axes, needed = ctx.axes or _FlatAxes.of(saved[-5:]), ctx.needs_input_grad[skipped:]
                with use_kernel(ctx.kernel):
                    grads = backward(axes, needed, grad.contiguous(), *kept)
                return *[None] * skipped, *grads, *[None] * (len(needed) - len(grads))

            def run(ctx: Any, axes: Axes, *arguments: Any) -> Tensor:
                out, ctx.axes = self.forward(axes, *arguments), axes
                if out is arguments[0]:
                    ctx.mark_dirty(out)
                save(ctx, choice.kernel, keep(out, *arguments))
                return out

            def save_flat(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
                ctx.axes = None
                save(ctx, inputs[5], keep(output, *inputs[6:]), *inputs[:5])

            self.registered.register_autograd(run_backward, setup_context=save_flat)
            methods = {"forward": staticmethod(run), "backward": staticmethod(run_backward)}
            self.recorded = type(self.name, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

        return register

    def __call__(self, axes: Axes, *arguments: Any) -> Any:
        if is_forward_mode():  # An operator without a rule for it would give tangents of zero.
            raise NotImplementedError(
                "The sparse kernels have no forward-mode gradients. Use torch.autograd.grad."
            )
        traced, learns = is_compiling(), False
        for each in () if traced else arguments:
            if isinstance(each, Tensor):
                traced, learns = traced or not is_plain(each), learns or each.requires_grad
        if traced:
            return self.registered(
                axes.by_row.ptr, axes.by_row.other, *axes.by_col, choice.kernel, *arguments
            )
        recorded = learns and torch.is_grad_enabled()
        return (self.recorded if recorded else self.forward)(axes, *arguments)


def _empty_product(axes: Axes, dense: Tensor, *rest: Any) -> Tensor:
    return dense.new_empty((axes.by_col if rest[-1] else axes.by_row).size, dense.size(1))


def _empty_scores(axes: Axes, like: Tensor, heads: int) -> Tensor:
    return like.new_empty(axes.by_row.other.size(0), heads, dtype=precision(like.dtype))


@Operator(
    "Tensor dense, Tensor values, Tensor? values_by_col, Tensor? add, bool transpose) -> Tensor",
    _empty_product,
).define
def product(
    axes: Axes, dense: Tensor, values: Tensor, values_by_col: Tensor | None, add: Tensor | None,
    transpose: bool,
) -> Tensor:  # fmt: skip
    """The matrix, or its transpose, times `dense`, plus `add`. `values` are in row order.

    `values_by_col`, if given, is `values[by_col.order]`, and saves reading those at random.
    """
    axis = axes.by_col if transpose else axes.by_row
    if not transpose or values_by_col is not None:
        axis = Compressed(axis.ptr, axis.other)
        values = values_by_col if transpose and values_by_col is not None else values
    if values.numel() == 0 or dense.numel() == 0 or (dense.is_meta and choice.kernel == "auto"):
        out = dense.new_zeros(axis.size, dense.size(1))
        return out if add is None else out.add_(add)
    return products.product(axis, values.to(precision(dense.dtype)), dense, add)


def _keep_of_product(
    _: Tensor, dense: Tensor, values: Tensor, by_col: Tensor | None, add: Tensor | None, flag: bool
) -> tuple[Any, ...]:
    # Fixed weights need no activation for the backward pass, which saves much of the memory.
    one_row = add is not None and add.dim() == 1
    return dense if values.requires_grad else None, values, by_col, one_row, flag


@product.gradient(_keep_of_product)
def _(
    axes: Axes, needed: Sequence[bool], grad: Tensor, dense: Tensor, values: Tensor,
    values_by_col: Tensor | None, adds_one_row: bool, transpose: bool,
) -> Gradients:  # fmt: skip
    to_dense = to_values = to_add = None
    if needed[0]:
        to_dense = product(axes, grad, values, values_by_col, None, not transpose)
    if needed[1]:
        left, right = (dense, grad) if transpose else (grad, dense)
        dots = entry_dots(axes, left, right, values.shape[1:].numel())
        to_values = dots.view_as(values).to(values.dtype)
    if needed[3]:
        to_add = grad.sum(0) if adds_one_row else grad
    return to_dense, to_values, None, to_add


@Operator(
    "Tensor left, Tensor right, int heads) -> Tensor",
    lambda axes, left, right, heads: _empty_scores(axes, left, heads),
).define
def entry_dots(axes: Axes, left: Tensor, right: Tensor, heads: int) -> Tensor:
    if axes.by_row.other.numel() == 0 or left.numel() == 0 or left.is_meta:
        return _empty_scores(axes, left, heads).zero_()
    return products.entry_dots(axes.by_row, left, right, heads)


@entry_dots.gradient(lambda _, left, right, heads: (left, right))
def _(axes: Axes, needed: Sequence[bool], grad: Tensor, left: Tensor, right: Tensor) -> Gradients:
    return (
        product(axes, right, grad, None, None, False) if needed[0] else None,
        product(axes, left, grad, None, None, True) if needed[1] else None,
    )


@Operator("Tensor scores) -> Tensor", lambda _, s: s.new_empty(s.shape), overwrites=True).define
def softmax(axes: Axes, scores: Tensor) -> Tensor:
    return attention.softmax_(axes.by_row, scores)


@Operator("Tensor weights, Tensor grad) -> Tensor", lambda _, w, g: w.new_empty(w.shape)).define
def softmax_gradient(axes: Axes, weights: Tensor, grad: Tensor) -> Tensor:
    return attention.softmax_gradient(axes.by_row, weights, grad)


@softmax.gradient(lambda weights, _: (weights,))
def _(axes: Axes, needed: Sequence[bool], grad: Tensor, weights: Tensor) -> Gradients:
    return (softmax_gradient(axes, weights, grad),)


_PAIRS = "Tensor left, Tensor right, Tensor? edge, Tensor? weight"


@Operator(
    f"{_PAIRS}, int heads, float slope) -> Tensor",
    lambda axes, left, *rest: _empty_scores(axes, left, rest[-2]),
).define
def pair_scores(axes: Axes, *arguments: Any) -> Tensor:
    return attention.pair_scores(axes.by_row, *arguments)


def _empty_pair_gradients(_: Axes, grad: Tensor, left: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    right, edge, width = rest[0], rest[1], left.size(1)
    shapes = left.shape, right.shape, (0, width) if edge is None else edge.shape, (width,)
    return tuple(map(left.new_empty, shapes))


@Operator(
    f"Tensor grad, {_PAIRS}, float slope) -> (Tensor, Tensor, Tensor, Tensor)",
    _empty_pair_gradients,
).define
def pair_gradients(axes: Axes, *arguments: Any) -> tuple[Tensor, ...]:
    return attention.pair_gradients(axes.by_row, axes.by_col, *arguments)


@pair_scores.gradient(lambda _, *arguments: (*arguments[:4], arguments[5]))
def _(axes: Axes, needed: Sequence[bool], *arguments: Any) -> Gradients:
    grads = pair_gradients(axes, *arguments)
    return [grad if wanted else None for grad, wanted in zip(grads, needed, strict=False)]


_EXTREMES = "Tensor dense, Tensor values, float sign, bool single"


@Operator(
    f"{_EXTREMES}) -> Tensor", lambda axes, dense, *_: _empty_product(axes, dense, False)
).define
def extremes(axes: Axes, dense: Tensor, values: Tensor, sign: float, _single: bool) -> Tensor:
    return extreme.extremes(axes.by_row, dense, values, sign)


@Operator(
    f"Tensor grad, {_EXTREMES}, bool of_values) -> (Tensor, Tensor)",
    lambda _, grad, x, values, *rest: (
        x.new_empty(x.shape),
        x.new_empty(values.size(0) if rest[-1] else 0),
    ),
).define
def extreme_gradients(axes: Axes, *arguments: Any) -> tuple[Tensor, Tensor]:
    return extreme.extreme_gradients(axes.by_row, axes.by_col, *arguments)


@extremes.gradient(lambda _, *arguments: arguments)
def _(axes: Axes, needed: Sequence[bool], *arguments: Any) -> Gradients:
    to_dense, to_values = extreme_gradients(axes, *arguments, needed[1])
    return to_dense, to_values if needed[1] else None
