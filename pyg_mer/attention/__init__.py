"""Graph attention without a message for every edge."""

from pyg_mer.attention.conv import GATConv
from pyg_mer.attention.swap import accelerate

__all__ = ["GATConv", "accelerate"]
