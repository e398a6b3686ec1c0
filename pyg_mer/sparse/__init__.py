"""The sparse matrices that every method runs on."""

from pyg_mer.sparse.features import Features, read_features
from pyg_mer.sparse.matrix import SparseMatrix, inverse_power
from pyg_mer.sparse.pattern import Pattern

__all__ = ["Features", "Pattern", "SparseMatrix", "inverse_power", "read_features"]
