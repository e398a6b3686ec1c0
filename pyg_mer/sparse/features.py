"""Reads and checks node features, dense or sparse."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_mer.sparse.adjacency import check_is_tensor, is_matrix, matrix_entries, matrix_shape
from pyg_mer.sparse.matrix import SparseMatrix

Features: TypeAlias = Tensor | SparseMatrix


def feature_entries(x: Tensor | SparseTensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of sparse features."""
    row, col, values = matrix_entries(x, "x")
    if values is None:
        values = torch.ones(len(row), device=row.device)
    if values.dim() != 1:
        raise ValueError(
            f"A sparse 'x' must hold one number an entry, but holds {list(values.shape[1:])}. "
            "Convert it with to_dense().to_sparse_csr()."
        )
    return row, col, values


def read_features(x: Tensor | SparseTensor) -> Features:
    """Returns finite `[N, F]` features as float64 if they were, and otherwise as float32.

    Sparse features stay sparse. A dense result may be the caller's own tensor: never write to it.
    """
    if is_matrix(x):
        row, col, values = feature_entries(x)
        return SparseMatrix.from_entries(row, col, _finite_floats(values), matrix_shape(x))
    check_is_tensor("x", x)
    if x.dim() != 2:
        raise ValueError(
            f"'x' must have shape [num_nodes, num_features], but has {list(x.shape)}. "
            "Give every node one row."
        )
    return _finite_floats(x)


def _finite_floats(values: Tensor) -> Tensor:
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    if values.numel() and not torch.stack(torch.aminmax(values.detach())).isfinite().all():
        raise ValueError("'x' holds NaN or infinite values. Impute or remove them.")
    return values
