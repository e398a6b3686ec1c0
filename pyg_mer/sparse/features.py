"""Reads and checks node features, dense or sparse."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_mer.checks import check_is_tensor
from pyg_mer.inputs import feature_entries, is_matrix, matrix_shape
from pyg_mer.sparse.matrix import SparseMatrix

Features: TypeAlias = Tensor | SparseMatrix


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
