"""The maximum over each row's entries of `values[e] * dense[j]`, and its gradients.

A `sign` of -1 gives the minimum, and a row without entries gives 0. At a tie the gradient goes to
the first entry if `single`, as in torch's sparse products. Otherwise the tied entries share it as
in `scatter_reduce`, which counts an extreme of exactly 0 as one tie more.
"""

import math

import torch
from numba import int64
from torch import Tensor

from pyg_mer.kernels.launch import Job, Kernel, Pointer, empty, entries_ahead, row_parts, share_rows
from pyg_mer.kernels.primitive import Primitive
from pyg_mer.kernels.product import entry_blocks
from pyg_mer.kernels.structure import Compressed
from pyg_mer.kernels.tiles import tiling
from pyg_mer.kernels.vector import full, given, if_equal, if_greater, load, or_nan, prefetch, store


@Primitive
def extremes(rows: Compressed, dense: Tensor, values: Tensor, sign: float) -> Tensor:
    out = dense.new_full((rows.size, dense.size(1)), -torch.inf)
    for block, row, col in entry_blocks(rows, dense.size(1)):
        terms = dense.index_select(0, col) * (sign * values[block, None])
        out.scatter_reduce_(0, row.long()[:, None].expand_as(terms), terms, "amax")
    return (sign * out).masked_fill_(rows.ptr.diff()[:, None] == 0, 0)


@Primitive
def extreme_gradients(
    rows: Compressed, cols: Compressed, grad: Tensor, dense: Tensor, values: Tensor, sign: float,
    single: bool, of_values: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Those of `dense`, and of `values` if asked for. Otherwise the second is empty."""
    out, blocks = extremes(rows, dense.detach(), values.detach(), sign), []
    counts, first = (out == 0).to(out.dtype), torch.full_like(out, len(values), dtype=torch.int32)
    for block, row, col in entry_blocks(rows, dense.size(1)):
        wins = dense.index_select(0, col) * values[block, None] == out.index_select(0, row)
        place = torch.arange(block.start, block.start + len(row), device=row.device).int()[:, None]
        index = row.long()[:, None].expand_as(wins)
        counts.index_add_(0, row, wins.to(out.dtype))
        first.scatter_reduce_(0, index, place.where(wins, len(values)), "amin")
        blocks.append((values[block, None], row, col, place, wins))
    share = grad if single else grad / counts.clamp(min=1)
    to_dense, to_values = torch.zeros_like(dense), [values[:0]]
    for weight, row, col, place, wins in blocks:
        wins = first.index_select(0, row) == place if single else wins
        inner = share.index_select(0, row) * wins
        to_dense = to_dense.index_add(0, col, inner * weight)
        to_values += [(inner * dense.index_select(0, col)).sum(1)] if of_values else []
    return to_dense, torch.cat(to_values)


@Kernel
def _extremes(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, dense: Pointer, grad: Pointer,
    out: Pointer, share: Pointer, rows: int, width: int, sign: float, single: int, ahead: int,
    lanes: int,
) -> None:  # fmt: skip
    """With `grad`, `share` gets each winner's gradient. If `single`, `out` gets its place."""
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        start, stop = int64(ptr[row]), int64(ptr[row + 1])
        for next_column in range(0, width, lanes):
            column = min(next_column, width - lanes)
            best, ties = (
                full(dense, -math.inf if start < stop else 0.0, lanes),
                full(dense, 0.0, lanes),
            )
            for entry in range(start, stop):
                if ahead:
                    prefetch(dense, col[min(entry + ahead, final)] * width + column, lanes)
                term = load(dense, col[entry] * width + column, lanes) * (sign * values[entry])
                if given(grad):
                    if single:
                        ties = if_greater(term, best, float(entry - start), ties)
                    else:
                        ties = if_greater(term, best, 1.0, if_equal(term, best, ties + 1.0, ties))
                best = or_nan(if_greater(term, best, term, best), term)
            at = row * width + column
            store(out, at, ties if single else best * sign)
            if given(grad) and not single:
                store(share, at, load(grad, at, lanes) / if_equal(best, 0.0, ties + 1.0, ties))


@Kernel
def _to_winners(
    job: Job, col_ptr: Pointer, row_of: Pointer, order: Pointer, ptr: Pointer, values: Pointer,
    dense: Pointer, winner: Pointer, share: Pointer, out: Pointer, cols: int, width: int,
    single: int, ahead: int, lanes: int,
) -> None:  # fmt: skip
    first, last = share_rows(job, col_ptr, cols)
    final = col_ptr[last] - 1
    for col in range(first, last):
        for next_column in range(0, width, lanes):
            column = min(next_column, width - lanes)
            own, total = load(dense, col * width + column, lanes), full(dense, 0.0, lanes)
            for entry in range(int64(col_ptr[col]), int64(col_ptr[col + 1])):
                if ahead:
                    later = min(entry + ahead, final)
                    prefetch(winner, row_of[later] * width + column, lanes)
                    prefetch(share, row_of[later] * width + column, lanes)
                    prefetch(values, order[later], 1)
                row, place = row_of[entry], order[entry]
                at, weight = row * width + column, values[place]
                mark = full(dense, float(place - ptr[row]), lanes) if single else own * weight
                total += if_equal(
                    mark, load(winner, at, lanes), load(share, at, lanes) * weight, 0.0
                )
            store(out, col * width + column, total)


def _search(
    rows: Compressed, dense: Tensor, values: Tensor, sign: float, grad: Tensor | None, single: bool
) -> tuple[Tensor, Tensor]:
    width, dtype = dense.size(1), dense.dtype
    out = empty((rows.size, width), dtype)
    share = out if grad is None else grad if single else empty(out.shape, dtype)
    _extremes(
        row_parts(rows, 2 + width // 8), rows.ptr, rows.other, values, dense,
        dtype if grad is None else grad, out, share, rows.size, width, sign, int(single),
        entries_ahead(dense), tiling(1, width, dense.itemsize).lanes,
    )  # fmt: skip
    return out, share


@extremes.numba
def _extremes_compiled(rows: Compressed, dense: Tensor, values: Tensor, sign: float) -> Tensor:
    return _search(rows, dense, values, sign, None, False)[0]


@extreme_gradients.numba
def _gradients_compiled(
    rows: Compressed, cols: Compressed, grad: Tensor, dense: Tensor, values: Tensor, sign: float,
    single: bool, of_values: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    # The kernels count a row's entries in floating point, which float32 does exactly up to 2^24.
    if of_values or (len(values) > 2**24 and rows.ptr.diff().max() > 2**24):
        return extreme_gradients.portable(rows, cols, grad, dense, values, sign, single, of_values)
    width, out = dense.size(1), empty(dense.shape, dense.dtype)
    winner, share = _search(rows, dense, values, sign, grad, single)
    _to_winners(
        row_parts(cols, 2 + width // 8), *cols, rows.ptr, values, dense, winner, share, out,
        cols.size, width, int(single), entries_ahead(share) // 2,
        tiling(1, width, dense.itemsize).lanes,
    )  # fmt: skip
    return out, values.new_empty(0)
