"""The symmetric adjacency matrix of any graph, and its connected components."""

import scipy.sparse
import torch
from numba import int64
from torch import Tensor

from pyg_mer.inputs import Edges
from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    share_rows,
)
from pyg_mer.kernels.structure import is_sorted, merge_repeats, permuted, sort_entries, transpose
from pyg_mer.kernels.vector import (
    given,
)
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import Pattern, SparseMatrix


def undirected_adjacency(
    edges: Edges, dtype: torch.dtype, *, keep_loops: bool = False
) -> SparseMatrix:
    """`max(A, A^T)`, where parallel edges add up in `A`. Edges of weight 0 are left out.

    No gradient reaches the weights.
    """
    edge_index, weight, size = edges
    weight = None if weight is None else weight.detach()
    by_row, values = _symmetrised(edge_index, weight, size, dtype, keep_loops)
    return SparseMatrix(Pattern((size, size), by_row), values)


def connected_components(adjacency: SparseMatrix) -> tuple[int, Tensor]:
    """The number of components of a symmetric matrix without zero entries, and each node's."""
    return _components(adjacency.pattern.by_row)


@Primitive
def _symmetrised(
    edge_index: Tensor, weight: Tensor | None, size: int, dtype: torch.dtype, keep_loops: bool
) -> tuple[Compressed, Tensor]:
    """`max(A, A^T)` without zeros, where repeated edges add up in `A`."""
    row, col = edge_index
    weight = torch.ones_like(row, dtype=dtype) if weight is None else weight.to(dtype)
    kept = ((weight > 0) & ((row != col) | keep_loops)).nonzero()[:, 0]
    rows, weight = merge_repeats(row[kept], col[kept], weight[kept], size)
    ends = torch.stack([rows.groups(), rows.other])
    row, col = torch.cat([ends, ends.flip(0)], dim=1)
    return merge_repeats(row, col, weight.repeat(2), size, "amax")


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


@_symmetrised.numba
def _symmetrised_compiled(
    edge_index: Tensor, weight: Tensor | None, size: int, dtype: torch.dtype, keep_loops: bool
) -> tuple[Compressed, Tensor]:
    if dtype.itemsize < 4:
        rows, values = _symmetrised(edge_index, weight, size, torch.float32, keep_loops)
        return rows, values.to(dtype)
    row, col = edge_index.int()
    # The result is symmetric, so edges that come sorted by either end need no sorting.
    if not is_sorted(row, col):
        row, col = col, row
    rows = sort_entries(row, col, (size, size))
    if weight is not None and rows.order is not None:
        weight = permuted(weight, rows.order, False)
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


@Primitive
def _components(rows: Compressed) -> tuple[int, Tensor]:
    """For a symmetric pattern, the number of connected components and each node's."""
    ptr, col = rows.ptr.cpu(), rows.other.cpu()
    arrays = torch.ones_like(col, dtype=torch.float64).numpy(), col.numpy(), ptr.numpy()
    # On a symmetric matrix the strong components are the same, and SciPy transposes nothing.
    count, component = scipy.sparse.csgraph.connected_components(
        scipy.sparse.csr_array(arrays, shape=(rows.size, rows.size)), connection="strong"
    )
    return count, torch.from_numpy(component).to(rows.ptr.device, torch.int64)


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


@_components.numba
def _components_compiled(rows: Compressed) -> tuple[int, Tensor]:
    component = empty((rows.size,), torch.int32)
    return _union_find(1, rows.ptr, rows.other, component, rows.size), component.long()
