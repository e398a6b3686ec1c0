"""PyG's layers at any size, and ours for each."""

import torch
import torch_geometric.nn as pyg

from pyg_mer import SERWConv, accelerate

KINDS = (
    "GATConv",
    "GATv2Conv",
    "SERWConv",
    "GCNConv",
    "SAGEConv, max",
    "TransformerConv",
    "GINEConv",
)


def pygs(kind: str, width: int, heads: int, channels: int) -> torch.nn.Module:
    """The peer of `SERWConv` is `GATConv`. `GINEConv` takes one edge feature."""
    if kind == "GCNConv":
        return pyg.GCNConv(width, heads * channels)
    if kind == "SAGEConv, max":
        return pyg.SAGEConv(width, heads * channels, "max")
    if kind == "GINEConv":
        return pyg.GINEConv(pyg.Linear(width, heads * channels), edge_dim=1)
    return getattr(pyg, kind.replace("SERW", "GAT"))(width, channels, heads)


def ours(kind: str, *sizes: int) -> torch.nn.Module:
    if kind == "SERWConv":
        return SERWConv(sizes[0], sizes[2], sizes[1])
    return accelerate(pygs(kind, *sizes))


def edge_arguments(kind: str, edge_index: torch.Tensor) -> list[torch.Tensor]:
    features = torch.randn(edge_index.size(1), 1, device=edge_index.device)
    return [edge_index, features] if kind == "GINEConv" else [edge_index]
