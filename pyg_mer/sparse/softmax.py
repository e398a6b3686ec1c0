"""Attention weights on a pattern, as an operator that is differentiable to any order."""

from typing import Any

from torch import Tensor

from pyg_mer.sparse.backends import backend, choice, needs_gradient
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.tensors import precision
from pyg_mer.sparse.matrix import SparseMatrix
from pyg_mer.sparse.operators import Operator
from pyg_mer.sparse.pattern import Pattern


def row_softmax(
    pattern: Pattern, target: Tensor, source: Tensor, edge: Tensor | None, slope: float
) -> SparseMatrix:
    """The softmax over each row `i` of `leaky_relu(source[j] + target[i] + edge[e])`.

    All three have a column for each head, and `edge` is in the pattern's sorted order.
    """
    # The kernels do not check bounds.
    expected = [(size, source.size(1)) for size in (*pattern.shape, pattern.col.size(0))]
    for scores, shape in zip((target, source, edge), expected, strict=True):
        if scores is not None and scores.shape != shape:
            raise ValueError(f"Expected scores of shape {list(shape)}, got {list(scores.shape)}.")
    dtype = precision(source.dtype)
    given: Any = (
        each if each is None else each.to(dtype).contiguous() for each in (target, source, edge)
    )
    structure = pattern.for_operators(needs_gradient(target, source, edge))
    return SparseMatrix(pattern, softmax(*given, *structure, float(slope), choice.kernel))


def _softmax(
    target: Tensor, source: Tensor, edge: Tensor | None,
    row_ptr: Tensor, col: Tensor, col_ptr: Tensor | None, row: Tensor | None, order: Tensor | None,
    slope: float, kernel: str,
) -> Tensor:  # fmt: skip
    return backend(source, kernel).softmax(Compressed(row_ptr, col), target, source, edge, slope)


def _new_softmax(target: Tensor, source: Tensor, *rest: Any) -> Tensor:
    return source.new_empty(rest[2].size(0), source.size(1))


def _save_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.slope, ctx.kernel = inputs
    ctx.save_for_backward(output, *tensors)


def _score_gradients(
    grad: Tensor, attention: Tensor, target: Tensor, source: Tensor, edge: Tensor | None,
    row_ptr: Tensor, col: Tensor, col_ptr: Tensor, row: Tensor, order: Tensor,
    slope: float, kernel: str,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    rows, cols = Compressed(row_ptr, col), Compressed(col_ptr, row, order)
    primitives = backend(grad, kernel)
    scores = primitives.softmax_gradient(rows, target, source, edge, slope, attention, grad)
    return primitives.row_sums(rows, scores), primitives.col_sums(rows, cols, scores), scores


def _new_gradients(grad: Tensor, _: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(grad.new_empty(like.shape) for like in (*rest[:2], grad))


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    # For a gradient of this gradient, autograd must see through torch's primitives.
    twice = needs_gradient(grad, saved[0])
    run: Any = _score_gradients if twice else score_gradients
    *nodes, edges = run(grad, *saved, ctx.slope, "torch" if twice else ctx.kernel)
    return *nodes, edges if ctx.needs_input_grad[2] else None, *[None] * 7


softmax = Operator(_softmax, _new_softmax, _save_softmax, _softmax_backward)
score_gradients = Operator(_score_gradients, _new_gradients)
