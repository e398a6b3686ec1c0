"""Graphs with known classes, and a score for how well an embedding shows them."""

import torch
from torch_geometric.data import Data


def planted_graph(num_nodes=150, num_words=40, seed=0):
    """Three classes. Edges mostly join equal classes, and words hint at the class weakly."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(num_nodes) % 3
    chance = torch.where(y[:, None] == y, 12.0, 0.5) / num_nodes
    edge_index = (torch.rand(chance.shape, generator=generator) < chance).triu(1).nonzero().T
    rate = torch.where(y[:, None] == torch.arange(num_words) % 3, 0.25, 0.08)
    return Data(torch.poisson(rate, generator), edge_index, y=y)


def centroid_accuracy(z, y, train=slice(30), test=slice(30, None)):
    z = z.cpu().float()
    centers = torch.stack([z[train][y[train] == c].mean(0) for c in range(3)])
    return float((torch.cdist(z[test], centers).argmin(1) == y[test]).float().mean())
