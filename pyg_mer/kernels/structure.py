"""Sorting the entries of a matrix into rows, and moving values along with them."""

from typing import Any, NamedTuple

import torch
from numba import int64
from torch import Tensor

from pyg_mer.kernels import launch
from pyg_mer.kernels.launch import (
    Job,
    Kernel,
    Pointer,
    count_parts,
    empty,
    entries_ahead,
    share,
    share_rows,
)
from pyg_mer.kernels.primitive import Primitive
from pyg_mer.kernels.tiles import tiling
from pyg_mer.kernels.vector import (
    given,
    load,
    prefetch,
    store,
)


class Compressed(NamedTuple):
    """Entries grouped by one axis, as int32: group `i` holds positions `ptr[i]` to `ptr[i + 1]`."""

    ptr: Tensor
    other: Tensor  # each entry's place on the other axis
    order: Tensor | None = None  # each entry's position before it was grouped, if it moved

    @property
    def size(self) -> int:
        return self.ptr.size(0) - 1

    def groups(self) -> Tensor:
        """Each entry's group."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.other.size(0))


def pair_keys(major: Tensor, minor: Tensor) -> Tensor:
    """One int64 for each pair of int32 ids, which sorts as the pairs do."""
    return minor.long().add(major, alpha=2**31)


def _starts(sorted_keys: Tensor, size: int, step: int = 1) -> Tensor:
    # Unlike bincount, this does not make the host wait.
    bounds = torch.arange(
        0, (size + 1) * step, step, dtype=sorted_keys.dtype, device=sorted_keys.device
    )
    return torch.searchsorted(sorted_keys, bounds, out_int32=True)


def from_keys(sorted_keys: Tensor, size: int) -> Compressed:
    return Compressed(_starts(sorted_keys, size, 2**31), (sorted_keys & (2**31 - 1)).int())


def merge_repeats(
    row: Tensor, col: Tensor, values: Tensor, num_rows: int, reduce: str = "sum"
) -> tuple[Compressed, Tensor]:
    """Sorted entries, one for each pair, and their values."""
    keys, slot = pair_keys(row, col).unique(return_inverse=True)
    merged = values.new_zeros(len(keys)).scatter_reduce(0, slot, values, reduce)
    return from_keys(keys, num_rows), merged


@Primitive
def is_sorted(major: Tensor, minor: Tensor) -> bool:
    """Whether pairs ascend by `major` and then by `minor`."""
    return bool((pair_keys(major, minor).diff() >= 0).all())


@Kernel
def _descends(job: Job, major: Pointer, minor: Pointer, entries: int) -> int:
    last = 0
    for entry in range(entries):
        key = (int64(major[entry]) << 31) + minor[entry]
        if key < last:
            return 1
        last = key
    return 0


@is_sorted.numba
def _is_sorted_compiled(major: Tensor, minor: Tensor) -> bool:
    return not _descends(1, major, minor, major.numel())


@Primitive
def sort_entries(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Compressed:
    """Sorts by row and then by column, and keeps repeated entries in their order."""
    keys, order = pair_keys(row, col).sort(stable=True)
    return from_keys(keys, shape[0])._replace(order=order.int())


@Primitive
def transpose(rows: Compressed, num_cols: int) -> Compressed:
    """The same entries by column, and then by row. `order` gives their positions in `rows`."""
    col, order = rows.other.sort(stable=True)
    return Compressed(_starts(col, num_cols), rows.groups().index_select(0, order), order.int())


@Kernel
def group_kernel(
    job: Job, key: Pointer, other: Pointer, other_ptr: Pointer, order: Pointer, cursors: Pointer,
    ptr: Pointer, new_other: Pointer, new_order: Pointer, entries: int, size: int, others: int,
    ahead: int,
) -> None:  # fmt: skip
    """A stable counting sort. Each part counts its own entries, and so gets places of its own."""
    own = job.part * size
    if given(other_ptr):
        row, last = share_rows(job, other_ptr, others)
        start, stop = int64(other_ptr[row]), int64(other_ptr[last])
    else:
        row, (start, stop) = 0, share(job, entries)
    if job.phase == 0:
        for group in range(size):
            cursors[own + group] = 0
        for entry in range(start, stop):
            cursors[own + key[entry]] += 1
    elif job.phase == 1 and job.part == 0:
        place = 0
        for group in range(size):
            ptr[group] = place
            for part in range(job.parts):
                count = cursors[part * size + group]
                cursors[part * size + group] = place
                place += count
        ptr[size] = place
    elif job.phase == 2:
        for entry in range(start, stop):
            if ahead:
                prefetch(cursors, own + key[min(entry + 2 * ahead, stop - 1)], 1)
                later = cursors[own + key[min(entry + ahead, stop - 1)]]
                prefetch(new_other, later, 1)
                prefetch(new_order, later, 1)
            place = cursors[own + key[entry]]
            cursors[own + key[entry]] = place + 1
            if given(other_ptr):
                while other_ptr[row + 1] <= entry:
                    row += 1
                new_other[place] = row
            else:
                new_other[place] = other[entry]
            new_order[place] = order[entry] if given(order) else entry


def _grouped(key: Tensor, size: int, other: Tensor | Compressed) -> Compressed:
    """Groups entries by `key`. `other` lists their places on the other axis, or groups them so."""
    entries, absent = key.numel(), torch.int32
    # More parts than entries a group would spend more on their counters than they save.
    parts = min(count_parts(4 * entries), 1 + entries // (size + 1))
    out = [empty((length,), torch.int32) for length in (parts * size, size + 1, entries, entries)]
    source: list[Any] = [other, absent, absent]
    others = 0
    if isinstance(other, Compressed):
        source[:2], others = (absent, other.ptr), other.size
        source[2] = absent if other.order is None else other.order
    ahead = entries_ahead(key, key.nbytes) // 4
    group_kernel(parts, key, *source, *out, entries, size, others, ahead, phases=3)
    return Compressed(*out[1:])


@sort_entries.numba
def _sort_entries_compiled(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Compressed:
    row, col = row.int(), col.int()
    if _is_sorted_compiled(row, col):
        return _grouped(row, shape[0], col)._replace(order=None)
    cols = _grouped(col, shape[1], row)
    return _grouped(cols.other, shape[0], cols)


@transpose.numba
def _transpose_compiled(rows: Compressed, num_cols: int) -> Compressed:
    return _grouped(rows.other, num_cols, Compressed(rows.ptr, rows.other))


@Primitive
def permuted(values: Tensor, order: Tensor, back: bool) -> Tensor:
    """`values[order]`, or with `back` the rows of which `values` is that."""
    if back:
        positions = torch.arange(order.size(0), dtype=order.dtype, device=order.device)
        order = torch.empty_like(order).scatter_(0, order, positions)
    return values.index_select(0, order)


@Kernel
def _move_rows(
    job: Job, order: Pointer, values: Pointer, out: Pointer, size: int, width: int, back: int,
    ahead: int, lanes: int,
) -> None:  # fmt: skip
    start, stop = share(job, size)
    for entry in range(start, stop):
        later = order[min(entry + ahead, stop - 1)] * width
        prefetch(out if back else values, later, lanes)
        here, there = entry * width, order[entry] * width
        source, target = (here, there) if back else (there, here)
        for next_column in range(0, width, lanes):
            column = min(next_column, width - lanes)
            store(out, target + column, load(values, source + column, lanes))


@permuted.numba
def _permuted_compiled(values: Tensor, order: Tensor, back: bool) -> Tensor:
    size = values.numel()
    if size < launch.GRAIN or values.dtype not in (torch.float32, torch.float64):
        return permuted.portable(values, order, back)
    out, width = empty(values.shape, values.dtype), size // order.numel()
    _move_rows(
        count_parts(4 * order.numel() + size // 4), order, values, out, order.numel(), width,
        int(back), entries_ahead(values), tiling(1, width, values.itemsize).lanes,
    )  # fmt: skip
    return out
