"""Sorting entries into rows, and what else depends only on where they lie."""

import scipy.sparse
import torch
from torch import Tensor

from pyg_mer.inputs import check_node_ids
from pyg_mer.sparse.backends.compressed import Compressed, Loops


def pair_keys(major: Tensor, minor: Tensor) -> Tensor:
    """One int64 for each pair of int32 ids, which sorts as the pairs do."""
    return minor.long().add(major, alpha=2**31)


def _starts(sorted_keys: Tensor, size: int, step: int = 1) -> Tensor:
    # Unlike bincount, this does not make the host wait.
    bounds = torch.arange(
        0, (size + 1) * step, step, dtype=sorted_keys.dtype, device=sorted_keys.device
    )
    return torch.searchsorted(sorted_keys, bounds, out_int32=True)


def _from_keys(sorted_keys: Tensor, size: int) -> Compressed:
    return Compressed(_starts(sorted_keys, size, 2**31), (sorted_keys & (2**31 - 1)).int())


def sort_entries(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Compressed:
    """Sorts by row and then by column, and keeps repeated entries in their order."""
    keys, order = pair_keys(row, col).sort(stable=True)
    return _from_keys(keys, shape[0])._replace(order=order.int())


def transpose(rows: Compressed, num_cols: int) -> Compressed:
    """The same entries by column, and then by row. `order` gives their positions in `rows`."""
    col, order = rows.other.sort(stable=True)
    return Compressed(_starts(col, num_cols), rows.groups().index_select(0, order), order.int())


def permuted(values: Tensor, order: Tensor, back: bool) -> Tensor:
    """`values[order]`, or with `back` the rows of which `values` is that."""
    if back:
        positions = torch.arange(order.size(0), dtype=order.dtype, device=order.device)
        order = torch.empty_like(order).scatter_(0, order, positions)
    return values.index_select(0, order)


def with_loops(edge_index: Tensor, sizes: tuple[int, int], loops: Loops) -> tuple[Tensor, Tensor]:
    """The two rows of `edge_index`, checked against their `sizes`, and new loops after them."""
    check_node_ids(edge_index, sizes)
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


def merge_repeats(
    row: Tensor, col: Tensor, values: Tensor, num_rows: int, reduce: str = "sum"
) -> tuple[Compressed, Tensor]:
    """Sorted entries, one for each pair, and their values."""
    keys, slot = pair_keys(row, col).unique(return_inverse=True)
    merged = values.new_zeros(len(keys)).scatter_reduce(0, slot, values, reduce)
    return _from_keys(keys, num_rows), merged


def symmetrised(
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


def components(rows: Compressed) -> tuple[int, Tensor]:
    """For a symmetric pattern, the number of connected components and each node's."""
    ptr, col = rows.ptr.cpu(), rows.other.cpu()
    arrays = torch.ones_like(col, dtype=torch.float64).numpy(), col.numpy(), ptr.numpy()
    # On a symmetric matrix the strong components are the same, and SciPy transposes nothing.
    count, component = scipy.sparse.csgraph.connected_components(
        scipy.sparse.csr_array(arrays, shape=(rows.size, rows.size)), connection="strong"
    )
    return count, torch.from_numpy(component).to(rows.ptr.device, torch.int64)
