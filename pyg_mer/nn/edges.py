"""Turns a list of edges into sorted rows: checks the ids, adds loops, and groups by both ends."""

from enum import StrEnum

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.kernels import Compressed, Job, Kernel, Pointer, Primitive, empty, launch
from pyg_mer.kernels.structure import group_kernel, sort_entries
from pyg_mer.kernels.vector import advanced


class Loops(StrEnum):
    """What to do about self-loops. New ones follow the edges."""

    KEEP = "keep"
    APPEND = "append"  # to the nodes that have none
    REPLACE = "replace"  # by one for each node that both sides have


@Primitive
def with_loops(edge_index: Tensor, sizes: tuple[int, int], loops: Loops) -> tuple[Tensor, Tensor]:
    """The two rows of `edge_index`, checked against their `sizes`, and new loops after them."""
    inputs.check_node_ids(edge_index, sizes)
    first, second = edge_index.unbind()
    if loops == Loops.APPEND:
        missing = first.new_ones(sizes[0] + 1, dtype=torch.bool)
        missing.index_fill_(0, first.where(first == second, sizes[0]).long(), False)
        new = missing[:-1].nonzero()[:, 0].to(edge_index.dtype)
    elif loops == Loops.REPLACE:
        edge_index = edge_index[:, first != second]
        new = torch.arange(min(sizes), dtype=edge_index.dtype, device=edge_index.device)
    else:
        return first, second
    first, second = torch.cat([edge_index, new.expand(2, -1)], dim=1).unbind()
    return first, second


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


@with_loops.numba
def _with_loops_compiled(
    edge_index: Tensor, sizes: tuple[int, int], loops: Loops
) -> tuple[Tensor, Tensor]:
    edges, new = edge_index.size(1), 0 if loops == Loops.KEEP else min(sizes)
    first, second = empty((edges + new,), torch.int32), empty((edges + new,), torch.int32)
    count = _copy_edges(
        1, edge_index, first, second, edges, *sizes, int(loops == Loops.REPLACE), new
    )
    if count < 0:
        inputs.check_node_ids(edge_index, sizes)
    return (first, second) if count == edges + new else (first[:count], second[:count])


@Primitive
def sort_edges(
    edge_index: Tensor, shape: tuple[int, int], to_second: bool, loops: Loops
) -> tuple[Compressed, Compressed | None]:
    """The edges and loops by target, and by source too if that comes cheap.

    `shape` is targets by sources, and with `to_second` the second row of `edge_index` has targets.
    """
    ends = with_loops(edge_index, shape[::-1] if to_second else shape, loops)
    return sort_entries(ends[to_second], ends[not to_second], shape), None


_copy, _group = _copy_edges.jitted, group_kernel.jitted


@Kernel
def _sort_small(
    job: Job, edge_index: Pointer, out: Pointer, scratch: Pointer, absent: Pointer, edges: int,
    rows: int, cols: int, to_second: int, drop_loops: int, new_loops: int,
) -> int:  # fmt: skip
    """Groups by column, by row, and by column again. `out` gets the last two, one after another."""
    most, sizes = edges + new_loops, (cols, rows) if to_second else (rows, cols)
    first, second, cursors = scratch, advanced(scratch, most), advanced(scratch, 2 * most)
    count = _copy(job, edge_index, first, second, edges, *sizes, drop_loops, new_loops)
    if count < 0:
        return count
    key, other = (first, second) if to_second else (second, first)
    groups, order, size, others = absent, absent, cols, rows
    for turn in range(3):
        ptr = out if turn == 1 else advanced(out, rows + 1 + 2 * count)
        new_other, new_order = advanced(ptr, size + 1), advanced(ptr, size + 1 + count)
        for phase in range(3):
            _group(
                Job(phase, 0, 1), key, other, groups, order, cursors, ptr, new_other, new_order,
                count, size, others, job.part,
            )  # fmt: skip
        key, groups, order, size, others = (
            new_other,
            ptr,
            absent if turn else new_order,
            others,
            size,
        )
    return count


@sort_edges.numba
def _sort_edges_compiled(
    edge_index: Tensor, shape: tuple[int, int], to_second: bool, loops: Loops
) -> tuple[Compressed, Compressed | None]:
    """A mini-batch is sorted in one call, since several would take longer than the work."""
    (rows, cols), edges = shape, edge_index.size(1)
    new = 0 if loops == Loops.KEEP else min(shape)
    if 2 * (edges + max(shape)) < launch.GRAIN:
        out = empty((4 * (edges + new) + rows + cols + 2,), torch.int32)
        scratch = empty((2 * (edges + new) + max(shape),), torch.int32)
        count = _sort_small(
            1, edge_index, out, scratch, torch.int32, edges, rows, cols, int(to_second),
            int(loops == Loops.REPLACE), new,
        )  # fmt: skip
        if count >= 0:
            sizes = rows + 1, count, count, cols + 1, count, count, 4 * (edges + new - count)
            parts = out.split_with_sizes(sizes)
            return Compressed(*parts[:3]), Compressed(*parts[3:6])
    return sort_edges.portable(edge_index, shape, to_second, loops)
