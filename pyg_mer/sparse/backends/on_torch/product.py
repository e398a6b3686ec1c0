"""Products of a sparse matrix with dense rows.

`values` is `[entries]` or `[entries, heads]`, and a dense row holds each head's channels in turn.
Nothing here forms `[entries, heads, channels]`.
"""

import warnings
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pyg_mer.limits import MAX_INDEX
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.backends.tensors import precision

_GATHERED_AT_ONCE = 2**24


@cache
def _silence_beta_notice() -> None:
    # torch warns once per process. The CSR tensors here are ours, so users cannot act on it.
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def _csr(rows: Compressed, values: Tensor, dense: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and its operand."""
    _silence_beta_notice()
    # torch refuses more entries than cells, which repeated entries can be.
    missing = -(-len(values) // rows.size) - len(dense)
    dense = pad(dense, (0, 0, 0, missing)) if missing > 0 else dense
    size = (rows.size, len(dense))
    matrix = torch.sparse_csr_tensor(
        rows.ptr, rows.other, values, size, device=values.device, check_invariants=False
    )
    return matrix, dense


def _block_diagonal(rows: Compressed, heads: int, num_cols: int) -> Compressed:
    """One block for each head, so that all heads take one pass."""
    if heads == 1:
        return rows
    entries = len(rows.other)
    dtype = torch.int32 if heads * max(entries, num_cols, rows.size) <= MAX_INDEX else torch.int64
    head = torch.arange(heads, dtype=dtype, device=rows.ptr.device)[:, None]
    ends = rows.ptr[1:].add(head, alpha=entries).flatten()
    return Compressed(pad(ends, (1, 0)), rows.other.add(head, alpha=num_cols).flatten())


def _stack_heads(dense: Tensor, heads: int) -> Tensor:
    return dense.unflatten(1, (heads, -1)).transpose(0, 1).flatten(0, 1).contiguous()


def product(rows: Compressed, values: Tensor, dense: Tensor, add: Tensor | None) -> Tensor:
    """Row `i` is `add[i]` plus the sum of `values[order[e]] * dense[other[e]]` over its entries.

    `values` has the precision of the sum. `add` may be one row for all.
    """
    heads = values[0].numel()
    blocks = _block_diagonal(rows, heads, len(dense))
    weights = values if rows.order is None else values.index_select(0, rows.order)
    weights = weights.t().flatten().contiguous()
    operand = _stack_heads(dense.to(values.dtype), heads)
    if torch.are_deterministic_algorithms_enabled():  # cuSPARSE is not, and torch does not say so.
        out = embedding_bag(
            blocks.other, operand, blocks.ptr[:-1], mode="sum", per_sample_weights=weights
        )
    else:
        with torch.autocast(dense.device.type, enabled=False):
            out = torch.mm(*_csr(blocks, weights, operand))
    out = out.unflatten(0, (heads, -1)).transpose(0, 1).flatten(1).contiguous()
    return (out if add is None else out.add_(add)).to(dense.dtype)


def entry_dots(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    """`[entries, heads]`: for the entry `(i, j)`, the dot product of `left[i]` and `right[j]`."""
    dtype = precision(left.dtype)
    if torch.are_deterministic_algorithms_enabled():
        return _dots_in_blocks(rows, left.to(dtype), right.to(dtype), heads)
    blocks = _block_diagonal(rows, heads, len(right))
    left, right = (_stack_heads(side.to(dtype), heads) for side in (left, right))
    where, right = _csr(blocks, left.new_zeros(len(blocks.other)), right)
    dots = torch.sparse.sampled_addmm(where, left, right.t()).values()
    return dots.view(heads, -1).t().contiguous()


def _dots_in_blocks(rows: Compressed, left: Tensor, right: Tensor, heads: int) -> Tensor:
    step = max(_GATHERED_AT_ONCE // left.size(1), 1)
    blocks = zip(rows.groups().split(step), rows.other.split(step), strict=True)
    return torch.cat([(left[i] * right[j]).unflatten(1, (heads, -1)).sum(2) for i, j in blocks])


def sum_by(group: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, group, values)


def row_sums(rows: Compressed, values: Tensor) -> Tensor:
    return sum_by(rows.groups(), values, rows.size)


def col_sums(rows: Compressed, cols: Compressed, values: Tensor) -> Tensor:
    return sum_by(rows.other, values, cols.size)
