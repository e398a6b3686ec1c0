"""Graph and feature input, and the sparse products that every method runs on."""

from pyg_mer.sparse.adjacency import Adjacency, Edges, read_edges
from pyg_mer.sparse.features import Features, read_features
from pyg_mer.sparse.matrix import SparseMatrix, inverse_power
from pyg_mer.sparse.pattern import Pattern
from pyg_mer.sparse.undirected import connected_components, undirected_adjacency

__all__ = [
    "Adjacency",
    "Edges",
    "Features",
    "Pattern",
    "SparseMatrix",
    "connected_components",
    "inverse_power",
    "read_edges",
    "read_features",
    "undirected_adjacency",
]
