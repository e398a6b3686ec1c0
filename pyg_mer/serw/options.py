"""The options that define a set of walk weights, and the graph that they are derived on."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_mer.checks import check_choice, check_count
from pyg_mer.inputs import Adjacency, check_per_edge, is_matrix, unpack
from pyg_mer.serw.walks import VARIANTS
from pyg_mer.sparse import Pattern, SparseMatrix

FLOWS = ("source_to_target", "target_to_source")


def check_walk(variant: str, flow: str) -> None:
    check_choice("variant", variant, list(VARIANTS))
    check_choice("flow", flow, FLOWS)


def read_lengths(
    heads: int | None, walk_lengths: Sequence[float] | None, variant: str
) -> list[float]:
    """The walk length of each head."""
    if walk_lengths is None:
        if heads is None:
            raise TypeError("Pass 'heads', or one length a head as 'walk_lengths'.")
        check_count("heads", heads)
        return list(range(heads))
    lengths = [float(length) for length in walk_lengths]
    if not lengths or not all(t == math.inf or (t >= 0 and t.is_integer()) for t in lengths):
        raise ValueError(
            f"'walk_lengths' must list non-negative integers or math.inf, but is {walk_lengths!r}."
        )
    if heads not in (None, len(lengths)):
        raise ValueError(
            f"'heads' is {heads} but 'walk_lengths' has {len(lengths)} entries. Pass one of them."
        )
    if math.inf in lengths and variant != "unnorm":
        raise ValueError(
            f"A walk length of inf is defined for variant='unnorm' only, but 'variant' is "
            f"{variant!r}."
        )
    return [length if length == math.inf else int(length) for length in lengths]


def check_flow(edge_index: Adjacency, flow: str) -> None:
    if flow != "source_to_target" and is_matrix(edge_index):
        raise ValueError(
            "flow='target_to_source' cannot go with a sparse matrix, whose rows are always the "
            "targets. Transpose the matrix and use the default flow."
        )


def read_dtype(dtype: torch.dtype | None, like: Tensor | SparseMatrix | None) -> torch.dtype:
    """The given dtype, or else float32 unless `like` is float64: less would lose small weights."""
    if dtype is None:
        return torch.float64 if like is not None and like.dtype == torch.float64 else torch.float32
    if not dtype.is_floating_point:
        raise TypeError(f"'dtype' must be a floating-point type, but is {dtype}.")
    return dtype


def append_missing_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Leaves the edges in place, so that per-edge data stay aligned after padding."""
    source, target = edge_index
    missing = source.masked_select(source == target).bincount(minlength=num_nodes) == 0
    return torch.cat([edge_index, missing.nonzero().t().to(edge_index.dtype).expand(2, -1)], dim=1)


def message_pattern(edge_index: Tensor, shape: tuple[int, int], flow: str) -> Pattern:
    """Rows receive messages and columns send them."""
    col, row = edge_index if flow == "source_to_target" else edge_index.flip(0)
    return Pattern.from_entries(row, col, shape)


def weighted(pattern: Pattern, edge_weight: Tensor | None) -> SparseMatrix:
    """The adjacency matrix. Appended loops, which `edge_weight` lacks, weigh 1."""
    if edge_weight is None:
        return SparseMatrix(pattern, torch.ones_like(pattern.col, dtype=torch.float64))
    ones = edge_weight.new_ones(len(pattern.col) - len(edge_weight))
    return SparseMatrix(pattern, pattern.sort(torch.cat([edge_weight, ones])).double())


def read_given_weights(
    edge_index: Adjacency, edge_weight: Tensor | None, edge_serw: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Returns a plain index, and either its raw weights or its precomputed ones."""
    if edge_serw is not None and is_matrix(edge_index):
        raise ValueError(
            "'edge_serw' cannot go with a sparse matrix, which has its own order of edges. Store "
            "the weights as the matrix's values, for example with ToSparseTensor(attr='edge_serw')."
        )
    edge_index, values = unpack(edge_index, edge_weight)
    if edge_serw is None and values is not None and values.dim() > 1:
        values, edge_serw = None, values
    if edge_serw is None:
        return edge_index, values, None
    check_per_edge("edge_serw", edge_serw, edge_index, dims=2)
    if values is not None and values.requires_grad:
        raise ValueError(
            "'edge_weight' needs a gradient, but 'edge_serw' replaces it. Pass one of them."
        )
    return edge_index, None, edge_serw


def check_heads(name: str, available: int, heads: int) -> None:
    if available < heads:
        raise ValueError(
            f"'{name}' has weights for {available} heads, but {heads} are needed. "
            f"Compute them with heads={heads}."
        )


def with_heads(pattern: Pattern, edge_serw: Tensor, dtype: torch.dtype) -> SparseMatrix:
    """The matrices whose values are the columns of `edge_serw`."""
    rows = edge_serw.index_select(0, pattern.by_row.order)
    return SparseMatrix(pattern, rows.to(dtype).t().contiguous())
