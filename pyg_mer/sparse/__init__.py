"""The sparse matrices that every method runs on."""

from pyg_mer.sparse.backends import use_kernel
from pyg_mer.sparse.backends.on_torch.structure import pair_keys
from pyg_mer.sparse.backends.on_torch.walks import inverse_power, mirrored
from pyg_mer.sparse.backends.tensors import precision
from pyg_mer.sparse.features import Features, read_features
from pyg_mer.sparse.matrix import SparseMatrix
from pyg_mer.sparse.pattern import Pattern

__all__ = [
    "Features", "Pattern", "SparseMatrix", "inverse_power", "mirrored", "pair_keys", "precision",
    "read_features", "use_kernel",
]  # fmt: skip
