"""Node attributes, with the same few operations whether they are dense or sparse."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

from pyg_mer.graph.insertion import with_runs
from pyg_mer.kernels import Compressed, empty
from pyg_mer.limits import check_fits_memory
from pyg_mer.sparse import Features, Pattern, SparseMatrix, inverse_power
from pyg_mer.sparse.features import sparsified

BLOCK_ENTRIES = 2**18  # Float64 copies this small stay in the cache.
BYTES_A_SORTED_ENTRY = 32
LARGEST_SINGLE_FACTOR = 2.0**64

Kind = TypeVar("Kind", bound=Features)


def new_rows(shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Uninitialised. On the CPU it has huge pages, on which a sparse product is faster."""
    is_cpu = device.type == "cpu"
    return empty(shape, dtype) if is_cpu else torch.empty(shape, dtype=dtype, device=device)


def row_blocks(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(BLOCK_ENTRIES // max(x.size(1), 1) + 1)


def entries(x: Features) -> Tensor:
    return x.values if isinstance(x, SparseMatrix) else x


def _check_filling_fits(x: SparseMatrix, columns: int, entry_bytes: int) -> None:
    cause = f"'x' has {x.shape[0]} rows, and {columns} columns that are dense once centred"
    way_out = "Use attributes='words' or 'raw', which keep it sparse."
    check_fits_memory(x.shape[0] * columns * entry_bytes, x.device, cause, way_out)


def as_dense(x: Features) -> Tensor:
    if isinstance(x, SparseMatrix):
        _check_filling_fits(x, x.shape[1], x.dtype.itemsize)
    return x.to_dense()


def as_sparse(x: Features, needed: Tensor | None = None) -> SparseMatrix:
    """Of a dense matrix, only the columns that a mask says are `needed` get entries."""
    if needed is None or isinstance(x, SparseMatrix) or needed.all():
        return cast(SparseMatrix, sparsified(x, density=torch.inf))
    columns = needed.nonzero()[:, 0]
    part = as_sparse(x.index_select(1, columns))
    by_row = Compressed(part.pattern.by_row.ptr, columns.int().index_select(0, part.pattern.col))
    return SparseMatrix(Pattern((x.size(0), x.size(1)), by_row), part.values)


def map_entries(x: Features, function: Callable[..., Tensor], *by_column: Tensor) -> Features:
    """`function` of the stored entries, and of what each vector of `by_column` holds for them."""
    if isinstance(x, SparseMatrix):
        gathered = (vector.index_select(0, x.pattern.col) for vector in by_column)
        return x.with_values(function(x.values, *gathered))
    out = new_rows((x.size(0), x.size(1)), function(x[:0], *by_column).dtype, x.device)
    for rows, result in zip(row_blocks(x), row_blocks(out), strict=True):
        result.copy_(function(rows, *by_column))
    return out


def in_dtype(x: Kind, dtype: torch.dtype) -> Kind:
    values = entries(x).to(dtype)
    return cast(Kind, x.with_values(values) if isinstance(x, SparseMatrix) else values)


def wide_enough(x: Kind, factors: Tensor) -> Kind:
    """`x` in float64 if these factors could overflow float32, as those of a faint column do."""
    return in_dtype(x, torch.float64) if (factors > LARGEST_SINGLE_FACTOR).any() else x


def scale_columns(x: Features, factors: Tensor) -> Features:
    factors = factors.to(x.dtype)
    return x.scaled(cols=factors) if isinstance(x, SparseMatrix) else x * factors


def divide_rows(x: Features, divisors: Tensor) -> Features:
    """Rows whose divisor is 0 become 0."""
    factors = inverse_power(divisors).to(x.dtype)
    return x.scaled(rows=factors) if isinstance(x, SparseMatrix) else x * factors[:, None]


def row_norms(x: Features, order: int) -> Tensor:
    """In float64, where the squares of float32 numbers cannot overflow."""
    if isinstance(x, Tensor):
        return torch.linalg.vector_norm(x, order, dim=1, dtype=torch.float64)
    powers = x.values.to(torch.float64, copy=True).abs_().pow_(order)
    return x.with_values(powers).row_sums().pow_(1 / order)


def column_sums(
    x: Features, function: Callable[..., Tensor] = lambda values: values, *by_column: Tensor
) -> Tensor:
    """The float64 sums over `map_entries`, for a function that maps 0 to 0."""
    total = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
    if isinstance(x, Tensor):
        sums = (function(rows, *by_column).sum(0, dtype=torch.float64) for rows in row_blocks(x))
        return sum(sums, total)
    blocks = x.pattern.col.split(BLOCK_ENTRIES), x.values.split(BLOCK_ENTRIES)
    for col, values in zip(*blocks, strict=True):
        gathered = (vector.index_select(0, col) for vector in by_column)
        total.index_add_(0, col, function(values, *gathered).double())
    return total


def column_minima(x: SparseMatrix) -> Tensor:
    """The least size of the entries other than 0 in each column, or infinity without any."""
    least = x.values.new_full((x.shape[1],), torch.inf)
    blocks = x.pattern.col.split(BLOCK_ENTRIES), x.values.split(BLOCK_ENTRIES)
    for col, values in zip(*blocks, strict=True):
        sizes = values.abs().masked_fill_(values == 0, torch.inf)
        least.scatter_reduce_(0, col.long(), sizes, "amin")
    return least


def with_full_columns(x: Features, chosen: Tensor) -> Features:
    """The same matrix, with the zeros of the chosen columns stored too. It may become dense."""
    if isinstance(x, Tensor):
        return x
    columns = chosen.nonzero()[:, 0].int()
    if 2 * len(columns) > x.shape[1]:
        return as_dense(x)
    if int(chosen.index_select(0, x.pattern.col).count_nonzero()) == x.shape[0] * len(columns):
        return x
    _check_filling_fits(x, len(columns), BYTES_A_SORTED_ENTRY)
    nodes = torch.arange(x.shape[0], dtype=torch.int32, device=x.device)
    row, col = torch.cartesian_prod(nodes, columns).T
    parts = (x.pattern.row, row), (x.pattern.col, col), (x.values, x.values.new_zeros(len(row)))
    row, col, values = map(torch.cat, parts)
    return SparseMatrix.from_entries(row, col, values, x.shape).merged()


def dense_columns(x: Features, chosen: Tensor) -> Tensor:
    """`x[:, chosen]` for distinct column numbers. It may be `x` itself."""
    if isinstance(x, Tensor):
        is_all = len(chosen) == x.size(1) and bool((chosen.diff() > 0).all())
        return x if is_all else x.index_select(1, chosen)
    _check_filling_fits(x, len(chosen), x.dtype.itemsize)
    out = x.values.new_zeros(x.shape[0], len(chosen))
    if len(chosen):
        place = chosen.new_full((x.shape[1],), -1)
        place[chosen] = torch.arange(len(chosen), device=x.device)
        place = place.index_select(0, x.pattern.col)
        inside = (place >= 0).nonzero()[:, 0]
        out.index_put_((x.pattern.row[inside], place[inside]), x.values[inside], accumulate=True)
    return out


def with_columns_appended(x: Features, columns: Tensor) -> Features:
    (rows, count), width = columns.shape, x.shape[1]
    if count == 0:
        return x
    if isinstance(x, Tensor):
        return torch.cat([x, columns], 1)
    return with_runs(x, x.pattern.col.new_full((rows,), width), columns, width + count)


def select_columns(x: Features, kept: Tensor) -> Features:
    """`x[:, kept]` for a mask, in time that follows the entries."""
    width = int(kept.count_nonzero())
    if width == x.shape[1]:
        return x
    if isinstance(x, Tensor):
        return x[:, kept]
    if width == 0:
        return x.values.new_zeros(x.shape[0], 0)
    # Other entries stay as zeros in a kept column nearby, so nothing needs sorting again.
    place = (kept.cumsum(0) - 1).clamp(min=0).int().index_select(0, x.pattern.col)
    pattern = Pattern((x.shape[0], width), Compressed(x.pattern.by_row.ptr, place))
    return SparseMatrix(pattern, entries(scale_columns(x, kept)))
