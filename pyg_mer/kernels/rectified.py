"""GINE's aggregation, which adds an edge's features to its message and rectifies the sum."""

from typing import Any

import torch
from numba import int64
from torch import Tensor

from pyg_mer.kernels.launch import Job, Kernel, Pointer, empty, entries_ahead, row_parts, share_rows
from pyg_mer.kernels.primitive import Primitive
from pyg_mer.kernels.product import entry_blocks
from pyg_mer.kernels.structure import Compressed
from pyg_mer.kernels.tiles import tiling
from pyg_mer.kernels.vector import full, given, if_greater, load, or_nan, prefetch, store


@Primitive
def rectified_sums(rows: Compressed, x: Tensor, edge: Tensor) -> Tensor:
    """For each row, the sum of `relu(x[j] + edge[order[e]])` over its entries."""
    out = x.new_zeros(rows.size, x.size(1))
    for block, row, col in entry_blocks(rows, x.size(1)):
        own = edge[block] if rows.order is None else edge.index_select(0, rows.order[block])
        out.index_add_(0, row, (x.index_select(0, col) + own).relu())
    return out


@Primitive
def rectified_gradients(
    cols: Compressed, grad: Tensor, x: Tensor, edge: Tensor
) -> tuple[Tensor, Tensor]:
    """Those of `x` and `edge`, where `cols.order` gives each entry's row of `edge`."""
    to_x, to_edge = torch.zeros_like(x), torch.zeros_like(edge)
    for block, col, row in entry_blocks(cols, x.size(1)):
        places: Any = cols.order
        passes = x.index_select(0, col) + edge.index_select(0, places[block]) > 0
        inner = grad.index_select(0, row) * passes
        to_x, to_edge = to_x.index_add(0, col, inner), to_edge.index_add(0, places[block], inner)
    return to_x, to_edge


@Kernel
def _rectify(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, x: Pointer, edge: Pointer,
    grad: Pointer, out: Pointer, to_edge: Pointer, size: int, width: int, ahead: int, lanes: int,
) -> None:  # fmt: skip
    """The sums by row, or with `grad` their gradients by column."""
    first, last = share_rows(job, ptr, size)
    final, gathered = ptr[last] - 1, grad if given(grad) else x
    for group in range(first, last):
        for next_column in range(0, width, lanes):
            column, total = min(next_column, width - lanes), full(x, 0.0, lanes)
            for entry in range(int64(ptr[group]), int64(ptr[group + 1])):
                later, place = min(entry + ahead, final), entry
                prefetch(gathered, index[later] * width + column, lanes)
                if given(order):
                    prefetch(edge, order[later] * width + column, lanes)
                    place = int64(order[entry])
                other = load(gathered, index[entry] * width + column, lanes)
                own = load(edge, place * width + column, lanes)
                if given(grad):
                    inner = if_greater(
                        own + load(x, group * width + column, lanes), 0.0, other, 0.0
                    )
                    store(to_edge, place * width + column, inner)
                    total += inner
                else:
                    total += or_nan(if_greater(own + other, 0.0, own + other, 0.0), own + other)
            store(out, group * width + column, total)


def _launch(axis: Compressed, x: Tensor, edge: Tensor, grad: Any, to_edge: Any) -> Tensor:
    width = x.size(1)
    out = empty((axis.size, width), x.dtype)
    _rectify(
        row_parts(axis, 2 + width // 8), axis.ptr, axis.other,
        torch.int32 if axis.order is None else axis.order, x, edge, grad, out, to_edge, axis.size,
        width, entries_ahead(edge), tiling(1, width, x.itemsize).lanes,
    )  # fmt: skip
    return out


@rectified_sums.numba
def _sums_compiled(rows: Compressed, x: Tensor, edge: Tensor) -> Tensor:
    return _launch(rows, x, edge, x.dtype, x.dtype)


@rectified_gradients.numba
def _gradients_compiled(
    cols: Compressed, grad: Tensor, x: Tensor, edge: Tensor
) -> tuple[Tensor, Tensor]:
    to_edge = empty(edge.shape, edge.dtype)
    return _launch(cols, x, edge, grad, to_edge), to_edge
