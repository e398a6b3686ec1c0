"""Networks as people write them in PyG, with no code of this package."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import BatchNorm1d, Identity, LayerNorm, Linear, ModuleList

CONVS = {"GCN": pyg.GCNConv, "SAGE": pyg.SAGEConv, "GAT": pyg.GATConv, "GATv2": pyg.GATv2Conv}
NORMS = {"": Identity, "batch": BatchNorm1d, "layer": LayerNorm}


class Recipe(NamedTuple):
    graph: str
    conv: str
    layers: int
    width: int
    dropout: float
    norm: str = ""
    skips: bool = False

    def __str__(self) -> str:
        notes = [f"{self.norm} norm"] * bool(self.norm) + ["skips"] * self.skips
        return ", ".join([f"{self.graph}: {self.conv}", f"{self.layers} x {self.width}", *notes])


class NodeClassifier(torch.nn.Module):
    """Dropout before each layer, an optional linear skip and norm after it, and a linear head."""

    def __init__(self, recipe: Recipe, features: int, classes: int, **options: Any) -> None:
        super().__init__()
        widths, self.dropout = [features] + [recipe.width] * (recipe.layers - 1), recipe.dropout
        self.convs = ModuleList(CONVS[recipe.conv](n, recipe.width, **options) for n in widths)
        self.skips = ModuleList(Linear(n, recipe.width) for n in widths * recipe.skips)
        self.norms = ModuleList(NORMS[recipe.norm](recipe.width) for _ in widths)
        self.head = Linear(recipe.width, classes)

    def forward(self, x: Tensor, edge_index: Any) -> Tensor:
        for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = F.dropout(x, self.dropout, self.training)
            out = conv(x, edge_index)
            x = norm(out + self.skips[layer](x) if self.skips else out).relu()
        return self.head(F.dropout(x, self.dropout, self.training))


class GraphClassifier(torch.nn.Module):
    def __init__(self, kind: Callable[..., torch.nn.Module], features: int, classes: int) -> None:
        super().__init__()
        self.body = kind(features, 64, num_layers=4, dropout=0.2, norm="batch_norm")
        self.head = Linear(64, classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        return self.head(pyg.global_add_pool(self.body(x, edge_index), batch))
