"""Sorting entries into rows by counting, and what else depends only on where they lie."""

import torch
from numba import int64
from torch import Tensor

from pyg_mer.inputs import check_node_ids
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse.backends import on_torch
from pyg_mer.sparse.backends.compressed import Compressed, Loops

from . import launch
from .launch import Job, Kernel, Pointer, count_parts, share, share_rows
from .memory import empty
from .tiles import entries_ahead, tiling
from .vector import given, load, prefetch, store


@Kernel
def _group(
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
    source: tuple[Tensor | torch.dtype, ...]
    if isinstance(other, Tensor):
        source, others = (other, absent, absent), 0
    else:
        source, others = (
            (absent, other.ptr, absent if other.order is None else other.order),
            other.size,
        )
    _group(
        parts,
        key,
        *source,
        *out,
        entries,
        size,
        others,
        entries_ahead(key, key.nbytes) // 4,
        phases=3,
    )
    return Compressed(*out[1:])


@Kernel
def _descends(job: Job, major: Pointer, minor: Pointer, entries: int) -> int:
    for entry in range(1, entries):
        step = major[entry] - major[entry - 1]
        if (step < 0) | ((step == 0) & (minor[entry] < minor[entry - 1])):
            return 1
    return 0


def sort_entries(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Compressed:
    row, col = row.int(), col.int()
    if not _descends(1, row, col, row.numel()):
        return _grouped(row, shape[0], col)._replace(order=None)
    cols = _grouped(col, shape[1], row)
    return _grouped(cols.other, shape[0], cols)


def transpose(rows: Compressed, num_cols: int) -> Compressed:
    return _grouped(rows.other, num_cols, Compressed(rows.ptr, rows.other))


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


def permuted(values: Tensor, order: Tensor, back: bool) -> Tensor:
    size = values.numel()
    if size < launch.GRAIN or values.dtype not in (torch.float32, torch.float64):
        return on_torch.permuted(values, order, back)
    out, width = empty(values.shape, values.dtype), size // order.numel()
    _move_rows(
        count_parts(4 * order.numel() + size // 4), order, values, out, order.numel(), width,
        int(back), entries_ahead(values), tiling(1, width, values.itemsize).lanes,
    )  # fmt: skip
    return out


@Kernel
def _copy_edges(
    job: Job, edge_index: Pointer, first: Pointer, second: Pointer, edges: int, firsts: int,
    seconds: int, drop_loops: int, new_loops: int,
) -> int:  # fmt: skip
    """Returns the number of entries, or -1 if an id is out of range."""
    count = 0
    for node in range(new_loops):  # Until it is written, the end of `second` marks the loops.
        second[edges + node] = 1
    for edge in range(edges):
        one, other = edge_index[edge], edge_index[edges + edge]
        if (one < 0) | (one >= firsts) | (other < 0) | (other >= seconds):
            return -1
        first[count], second[count] = one, other
        if one != other or not drop_loops:
            count += 1
            if one == other and one < new_loops:
                second[edges + one] = 0
    for node in range(new_loops):
        missing = second[edges + node]
        first[count] = second[count] = node
        count += missing
    return count


def with_loops(edge_index: Tensor, sizes: tuple[int, int], loops: Loops) -> tuple[Tensor, Tensor]:
    edges, new = edge_index.size(1), min(sizes) if loops in (Loops.APPEND, Loops.REPLACE) else 0
    first, second = empty((edges + new,), torch.int32), empty((edges + new,), torch.int32)
    count = _copy_edges(
        1, edge_index, first, second, edges, *sizes, int(loops == Loops.REPLACE), new
    )
    if count < 0:
        check_node_ids(edge_index, sizes)
    return (first, second) if count == edges + new else (first[:count], second[:count])


@Kernel
def _merge_rows(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, col_ptr: Pointer, row_of: Pointer,
    order: Pointer, new_ptr: Pointer, new_col: Pointer, new_values: Pointer, size: int,
    keep_loops: int,
) -> None:  # fmt: skip
    """Merges each row with its column. Without `new_col` it writes only the rows' lengths."""
    first, last = share_rows(job, ptr, size)
    for row in range(first, last):
        ours, theirs, count = int64(ptr[row]), int64(col_ptr[row]), 0
        our_end, their_end = ptr[row + 1], col_ptr[row + 1]
        while ours < our_end or theirs < their_end:
            node = min(
                col[ours] if ours < our_end else size,
                row_of[theirs] if theirs < their_end else size,
            )
            forward = backward = 0.0
            while ours < our_end and col[ours] == node:
                forward += values[ours] if given(values) else 1.0
                ours += 1
            while theirs < their_end and row_of[theirs] == node:
                backward += values[order[theirs]] if given(values) else 1.0
                theirs += 1
            if forward + backward > 0 and (keep_loops or node != row):
                if given(new_col):
                    new_col[new_ptr[row] + count] = node
                    new_values[new_ptr[row] + count] = max(forward, backward)
                count += 1
        if not given(new_col):
            new_ptr[row + 1] = count


def symmetrised(
    edge_index: Tensor, weight: Tensor | None, size: int, dtype: torch.dtype, keep_loops: bool
) -> tuple[Compressed, Tensor]:
    if dtype.itemsize < 4:
        rows, values = symmetrised(edge_index, weight, size, torch.float32, keep_loops)
        return rows, values.to(dtype)
    row, col = edge_index.int()
    # The result is symmetric, so edges that come sorted by either end need no sorting.
    if _descends(1, row, col, row.numel()):
        row, col = col, row
    rows = sort_entries(row, col, (size, size))
    if weight is not None and rows.order is not None:
        weight = permuted(weight, rows.order, back=False)
    given_values = dtype if weight is None else weight.to(dtype)
    inputs = (rows.ptr, rows.other, given_values, *transpose(rows, size))
    parts, ptr = count_parts(8 * row.numel()), torch.zeros_like(rows.ptr)
    _merge_rows(parts, *inputs, ptr, torch.int32, dtype, size, int(keep_loops))
    ptr = ptr.cumsum(0)
    check_fits_index(size, entries := int(ptr[-1]))
    out = Compressed(ptr.int(), empty((entries,), torch.int32))
    values = empty((entries,), dtype)
    if entries:
        _merge_rows(parts, *inputs, out.ptr, out.other, values, size, int(keep_loops))
    return out, values


@Kernel
def _union_find(job: Job, ptr: Pointer, col: Pointer, parent: Pointer, size: int) -> int:
    """Every node points to a lower one of its component, so one more pass numbers them."""
    for node in range(size):
        parent[node] = root = node
        for entry in range(ptr[node], ptr[node + 1]):
            other = int64(col[entry])
            if other >= node:
                break
            while parent[other] != other:
                parent[other] = parent[parent[other]]
                other = parent[other]
            parent[max(root, other)] = min(root, other)
            root = min(root, other)
    count = 0
    for node in range(size):
        if parent[node] == node:
            parent[node] = count
            count += 1
        else:
            parent[node] = parent[parent[node]]
    return count


def components(rows: Compressed) -> tuple[int, Tensor]:
    component = empty((rows.size,), torch.int32)
    return _union_find(1, rows.ptr, rows.other, component, rows.size), component.long()
