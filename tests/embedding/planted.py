"""Graphs with known classes, and a score for how well an embedding shows them."""

import numpy as np
import pandas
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


def planted_table(num_nodes=150, seed=0):
    """The same graph, whose `x` is a DataFrame with a column of each kind, and gaps."""
    data, random = planted_graph(num_nodes, seed=seed), np.random.default_rng(seed)
    y = data.y.numpy()
    table = pandas.DataFrame(
        {
            "amount": np.exp(random.normal(size=num_nodes) + 2 * y),
            "plan": np.array(["free", "paid", "trial"])[(y + (random.random(num_nodes) < 0.2)) % 3],
            "town": pandas.Categorical(random.integers(6, size=num_nodes)),
            "joined": pandas.to_datetime(random.integers(10**9, size=num_nodes), unit="s"),
            "session": pandas.to_timedelta(random.integers(10**4, size=num_nodes), unit="s"),
            "age": pandas.array(random.integers(18, 80, num_nodes), dtype="Int64"),
            "active": pandas.array(random.random(num_nodes) < 0.3, dtype="boolean"),
            "name": [f"user-{seed}-{node}" for node in range(num_nodes)],
        }
    )
    table = table.mask(random.random(table.shape) < 0.1)
    return Data(table, data.edge_index, y=data.y, num_nodes=num_nodes)


def centroid_accuracy(z, y, train=slice(30), test=slice(30, None)):
    z = z.cpu().float()
    centers = torch.stack([z[train][y[train] == c].mean(0) for c in range(3)])
    return float((torch.cdist(z[test], centers).argmin(1) == y[test]).float().mean())
