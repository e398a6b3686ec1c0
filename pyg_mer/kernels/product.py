"""Products of a sparse matrix with dense rows, and other passes over its values.

`values` is `[entries]` or `[entries, heads]`, and a dense row holds each head's channels in turn.
Nothing here forms `[entries, heads, channels]` whole.
"""

import warnings
from collections.abc import Iterator
from functools import cache

import torch
from numba import int64
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyg_mer import devices
from pyg_mer.kernels.launch import (
    Job,
    Kernel,
    Pointer,
    empty,
    entries_ahead,
    row_parts,
    share_rows,
)
from pyg_mer.kernels.primitive import Primitive, precision
from pyg_mer.kernels.structure import Compressed, from_keys, pair_keys
from pyg_mer.kernels.tiles import tiling
from pyg_mer.kernels.vector import (
    full,
    given,
    load,
    prefetch,
    repeat,
    skip_lanes,
    store,
    sum_groups,
)

_GATHERED_AT_ONCE = 2**24
_merged = WeakIdKeyDictionary()  # For the columns of each pattern that has been looked at.


@cache
def _silence_beta_notice() -> None:
    # torch warns once per process. The CSR tensors here are ours, so users cannot act on it.
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def _suits_csr(rows: Compressed, heads: int, width: int) -> bool:
    """Whether torch's sparse product serves. If not, messages are gathered in blocks."""
    few = heads > 1 and len(rows.other) * width < heads * devices.FEWEST_NUMBERS_A_HEAD
    # cuSPARSE's sums can vary, and torch does not say so.
    deterministic = torch.are_deterministic_algorithms_enabled()
    return devices.is_supported(rows.other) and not (few or deterministic)


def _distinct(rows: Compressed) -> tuple[Compressed, Tensor | None]:
    """cuSPARSE promises nothing for repeated entries. Each entry's new place, if any is merged."""
    if rows.other not in _merged:
        keys, _merged[rows.other] = pair_keys(rows.groups(), rows.other), None
        if not (keys.diff() > 0).all():
            keys, slot = keys.unique(return_inverse=True)
            _merged[rows.other] = from_keys(keys, rows.size), slot.int()
    return _merged[rows.other] or (rows, None)


def _csr(rows: Compressed, values: Tensor, columns: int) -> Tensor:
    _silence_beta_notice()
    size = rows.size, columns
    return torch.sparse_csr_tensor(
        rows.ptr, rows.other, values, size, device=values.device, check_invariants=False
    )


def _each_head(dense: Tensor, heads: int) -> Iterator[Tensor]:
    """Each in memory of its own, which cuSPARSE wants aligned."""
    return (part.contiguous() for part in dense.chunk(heads, dim=1))


def entry_blocks(rows: Compressed, width: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of entries with their rows and columns, few enough to gather `width` numbers each."""
    step, row = max(_GATHERED_AT_ONCE // width, 1), rows.groups()
    for start in range(0, max(len(row), 1), step):
        block = slice(start, start + step)
        yield block, row[block], rows.other[block]


@Primitive
def product(rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None) -> Tensor:
    """Row `i` is `add[i]` plus the sum of `values[order[e]] * dense[other[e]]` over its entries.

    `values` has the precision of the sum. `add` may be one row for all.
    """
    heads, width, operand = values[0].numel(), dense.size(1), dense.to(values.dtype)
    weights = (values if rows.order is None else values.index_select(0, rows.order)).reshape(
        -1, heads
    )
    if _suits_csr(rows, heads, width):
        rows, slot = _distinct(rows)
        weights = weights if slot is None else sum_by(slot, weights, len(rows.other))
        with torch.autocast(dense.device.type, enabled=False):
            parts = [
                _csr(rows, weight.view(-1), len(dense)) @ part
                for weight, part in zip(
                    *(_each_head(t, heads) for t in (weights, operand)), strict=True
                )
            ]
        out = torch.cat(parts, dim=1) if heads > 1 else parts[0]
    else:
        out = operand.new_zeros(rows.size, width)
        for block, row, col in entry_blocks(rows, width):
            messages = operand.index_select(0, col).unflatten(1, (heads, -1))
            out.index_add_(0, row, messages.mul_(weights[block, :, None]).flatten(1))
    # As a view, the result could not be changed in place by the caller.
    return (out if add is None else out.add_(add)).to(dense.dtype).detach()


@Kernel
def product_kernel(
    job: Job, ptr: Pointer, index: Pointer, order: Pointer, values: Pointer, dense: Pointer,
    add: Pointer, out: Pointer, rows: int, add_stride: int, ahead: int,
    heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    width = heads * channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        start, stop = int64(ptr[row]), int64(ptr[row + 1])
        next_head = channel = 0
        while next_head < heads:
            head = min(next_head, heads - tile_heads)
            column = head * channels + min(channel, channels - tile_channels)
            total = full(values, 0.0, lanes)
            if ahead or given(order):
                for entry in range(start, stop):
                    later = min(entry + ahead, final)
                    prefetch(dense, column + index[later] * width, lanes)
                    place = entry
                    if given(order):
                        prefetch(values, order[later] * heads + head, tile_heads)
                        place = order[entry]
                    weights = repeat(load(values, place * heads + head, tile_heads), tile_channels)
                    total += weights * load(dense, column + index[entry] * width, lanes)
            else:  # On narrow rows in the cache, those few instructions would double the time.
                for entry in range(start, stop):
                    weights = repeat(load(values, entry * heads + head, tile_heads), tile_channels)
                    total += weights * load(dense, column + index[entry] * width, lanes)
            if given(add):
                total += load(add, row * add_stride + column, lanes)
            store(out, column + row * width, total)
            channel += tile_channels
            if channel >= channels:
                next_head, channel = next_head + tile_heads, 0


@product.numba
def _product_compiled(
    rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None
) -> Tensor:
    if dense.dtype == torch.float16:  # Not every processor can convert it.
        return product(rows, values, dense.float(), None if add is None else add.float()).half()
    (ptr, index, order), size, width = rows, rows.ptr.numel() - 1, dense.size(1)
    out, heads = empty((size, width), dense.dtype), values.numel() // index.numel()
    product_kernel(
        row_parts(rows, 2 + width // 16), ptr, index, torch.int32 if order is None else order,
        values, dense, dense.dtype if add is None else add, out, size,
        0 if add is None or add.dim() == 1 else width,
        entries_ahead(dense, 0 if order is None else values.nbytes),
        *tiling(heads, width // heads, values.itemsize),
    )  # fmt: skip
    return out


@Primitive
def entry_dots(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    """`[entries, heads]`: for the entry `(i, j)`, the dot product of `left[i]` and `right[j]`."""
    left, right = (side.to(precision(left.dtype)) for side in (left, right))
    if not _suits_csr(rows, heads, left.size(1)):
        terms = (
            left.index_select(0, row) * right.index_select(0, col)
            for _, row, col in entry_blocks(rows, left.size(1))
        )
        return torch.cat([each.unflatten(1, (heads, -1)).sum(2) for each in terms])
    rows, slot = _distinct(rows)
    where = _csr(rows, left.new_zeros(len(rows.other)), len(right))
    pairs = zip(_each_head(left, heads), _each_head(right, heads), strict=True)
    dots = torch.stack([torch.sparse.sampled_addmm(where, a, b.t()).values() for a, b in pairs], 1)
    return dots if slot is None else dots.index_select(0, slot)


@Kernel
def _entry_dots(
    job: Job, ptr: Pointer, index: Pointer, left: Pointer, right: Pointer, out: Pointer, rows: int,
    ahead: int, heads: int, channels: int, tile_heads: int, tile_channels: int, lanes: int,
) -> None:  # fmt: skip
    width, tail = heads * channels, channels - tile_channels
    overlap = -channels % tile_channels
    first, last = share_rows(job, ptr, rows)
    final = ptr[last] - 1
    for row in range(first, last):
        for next_head in range(0, heads, tile_heads):
            head = min(next_head, heads - tile_heads)
            ours = row * width + head * channels
            ending = load(left, ours + tail, lanes)
            for entry in range(ptr[row], ptr[row + 1]):
                if ahead:
                    later = index[min(entry + ahead, final)] * width + head * channels
                    for channel in range(0, channels, tile_channels):
                        prefetch(right, later + channel, lanes)
                theirs = index[entry] * width + head * channels
                total = ending * load(right, theirs + tail, lanes)
                if tail:
                    total = skip_lanes(total, overlap)
                    for channel in range(0, tail, tile_channels):
                        total += load(left, ours + channel, lanes) * load(
                            right, theirs + channel, lanes
                        )
                store(out, entry * heads + head, sum_groups(total, tile_channels))


@entry_dots.numba
def _entry_dots_compiled(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    if left.dtype == torch.float16:
        left, right = left.float(), right.float()
    out = empty((rows.other.numel(), heads), precision(left.dtype))
    channels = left.size(1) // heads
    _entry_dots(
        row_parts(rows, 2 + left.size(1) // 16), rows.ptr, rows.other, left, right, out,
        left.size(0), entries_ahead(right), *tiling(heads, channels, out.itemsize),
    )  # fmt: skip
    return out


def sum_by(group: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, group, values)


@Primitive
def row_sums(rows: Compressed, values: Tensor) -> Tensor:
    return sum_by(rows.groups(), values, rows.size)


@Kernel
def _row_sums(
    job: Job, ptr: Pointer, values: Pointer, out: Pointer, rows: int, heads: int, lanes: int
) -> None:
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for next_head in range(0, heads, lanes):
            head, total = min(next_head, heads - lanes), full(values, 0.0, lanes)
            for entry in range(int64(ptr[row]), int64(ptr[row + 1])):
                total += load(values, entry * heads + head, lanes)
            store(out, row * heads + head, total)


@row_sums.numba
def _row_sums_compiled(rows: Compressed, values: Tensor) -> Tensor:
    wide, heads = values.to(precision(values.dtype)), values.shape[1:].numel()
    out, lanes = (
        empty((rows.size, *values.shape[1:]), wide.dtype),
        tiling(1, heads, wide.itemsize).lanes,
    )
    _row_sums(row_parts(rows, 2 + heads // 16), rows.ptr, wide, out, rows.size, heads, lanes)
    return out.to(values.dtype)


@Primitive
def scaled(rows: Compressed, values: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    """The values of `diag(left) @ matrix @ diag(right)`."""
    if left is not None:
        values = values * left.index_select(0, rows.groups())
    return values if right is None else values * right.index_select(0, rows.other)


@Kernel
def _scaled(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, left: Pointer, right: Pointer,
    out: Pointer, rows: int,
) -> None:  # fmt: skip
    start, stop = share_rows(job, ptr, rows)
    for row in range(start, stop):
        for entry in range(ptr[row], ptr[row + 1]):
            value = values[entry] * left[row] if given(left) else values[entry]
            out[entry] = value * right[col[entry]] if given(right) else value


@scaled.numba
def _scaled_compiled(
    rows: Compressed, values: Tensor, left: Tensor | None, right: Tensor | None
) -> Tensor:
    dtype = precision(values.dtype)
    sides = (dtype if side is None else side.to(dtype) for side in (left, right))
    out = empty(values.shape, dtype)
    _scaled(row_parts(rows, 1), rows.ptr, rows.other, values.to(dtype), *sides, out, rows.size)
    return out.to(values.dtype)
