"""PyG's layers, on kernels that need no message for each edge."""

from pyg_mer.nn.gat_conv import GATConv

__all__ = ["GATConv"]
