"""The fused product from torch's own operators: one CSR product a head, on shared indices.

A kernel is a module with these two functions. `values` is `[heads, entries]` and dense operands
are `[nodes, heads, channels]`; neither function forms `[entries, heads, channels]`.
"""

import warnings
from functools import cache

import torch
from torch import Tensor

# Beyond this many elements, reading one head among the others costs more than copying it out.
_FITS_CACHE = 2**21


@cache
def _silence_beta_notice() -> None:
    # torch warns once per process. The CSR tensors here are ours, so users cannot act on it.
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def _csr(ptr: Tensor, index: Tensor, values: Tensor, num_cols: int) -> Tensor:
    _silence_beta_notice()
    size = (len(ptr) - 1, num_cols)
    return torch.sparse_csr_tensor(
        ptr, index, values, size, device=values.device, check_invariants=False
    )


def _with_room(dense: Tensor, ptr: Tensor, index: Tensor) -> Tensor:
    """Adds unused nodes if repeated entries outnumber the matrix's cells, which torch refuses."""
    missing = -(-len(index) // (len(ptr) - 1)) - len(dense)
    return torch.nn.functional.pad(dense, (0, 0, 0, 0, 0, missing)) if missing > 0 else dense


def product(ptr: Tensor, index: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """`out[i, t]` is the sum of `values[t, e] * dense[index[e], t]` over the entries of row i."""
    dtype = torch.promote_types(dense.dtype, torch.float32)
    wide = _with_room(dense, ptr, index).to(dtype).contiguous()
    out = wide.new_empty(len(ptr) - 1, *wide.shape[1:])
    for weights, source, target in zip(
        values.to(dtype).contiguous(), wide.unbind(1), out.unbind(1), strict=True
    ):
        packed = source.contiguous() if wide.numel() > _FITS_CACHE else source
        target.addmm_(_csr(ptr, index, weights, len(wide)), packed, beta=0)
    return out.to(dense.dtype)


def entry_dots(ptr: Tensor, index: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`out[t, e]` is the dot product of `left[row of e, t]` and `right[index[e], t]`."""
    dtype = torch.promote_types(left.dtype, torch.float32)
    right = _with_room(right, ptr, index)
    where = _csr(ptr, index, left.new_zeros(len(index), dtype=dtype), len(right))
    return torch.stack(
        [
            torch.sparse.sampled_addmm(where, rows.contiguous(), cols.contiguous().t()).values()
            for rows, cols in zip(left.to(dtype).unbind(1), right.to(dtype).unbind(1), strict=True)
        ]
    )
