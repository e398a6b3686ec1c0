"""Writes what a release lets users store: python tests/stored/write.py FOLDER

Run it once for each format version, with that release installed, and never overwrite a folder.
"""

import sys
from pathlib import Path

import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_undirected

from pyg_mer import MERGCN, EmbeddingPropagation, GATConv, LowRankEmbedding, SERWConv, SERWTransform

MODELS = {
    "SERWConv": lambda: SERWConv(6, 3, heads=2, concat=False, variant="sym", residual=True),
    "MERGCN": lambda: MERGCN(6, 8, 2, 3, heads=4, output_heads=2, norm="batch_norm", output_hops=2),
    "LowRankEmbedding": lambda: LowRankEmbedding(8),
    "LowRankEmbedding, wide": lambda: LowRankEmbedding(32, readout="plain"),
    "LowRankEmbedding, thesis": lambda: LowRankEmbedding(8, readout="thesis"),
    "EmbeddingPropagation": lambda: EmbeddingPropagation(20, 6, 8),
    # Version 1 has none of the rest.
    "GATConv": lambda: GATConv(6, 3, heads=2, residual=True),
    "LowRankEmbedding, words": lambda: LowRankEmbedding(8),
    "LowRankEmbedding, non-linear": lambda: LowRankEmbedding(32),
    "LowRankEmbedding, raw": lambda: LowRankEmbedding(8, attributes="raw"),
    "LowRankEmbedding, links": lambda: LowRankEmbedding(8),
    "EmbeddingPropagation, words": lambda: EmbeddingPropagation(20, 40, 8),
}


def features(name, stored):
    kind = name.rpartition(" ")[2]
    return None if kind == "links" else stored["words" if kind == "words" else "x"]


def run_on_data_set(model, data_set):
    batch = next(iter(DataLoader(data_set, batch_size=len(data_set))))
    return model.eval()(batch.x, batch.edge_index, edge_serw=batch.edge_serw)


def write(folder):
    torch.manual_seed(0)
    x, edge_index = torch.poisson(torch.ones(20, 6)), to_undirected(torch.randint(19, (2, 40)))
    # The last column is a measurement among the words.
    words = torch.cat([torch.poisson(torch.full((20, 39), 0.3)), torch.rand(20, 1)], dim=1)
    stored = {"x": x, "words": words, "edge_index": edge_index}
    for name, make in MODELS.items():
        model, x = make(), features(name, stored)
        if hasattr(model, "fit"):
            model.fit(x, edge_index)
        else:
            for parameter in model.parameters():
                torch.nn.init.normal_(parameter)
        stored[name] = {"state": model.state_dict(), "out": model.eval()(x, edge_index).detach()}
        if name == "MERGCN":
            graphs = [Data(x, edge_index), Data(x[:9], torch.randint(9, (2, 25)))]
            for data in graphs:
                data.edge_weight = torch.rand(data.num_edges)
            graphs = list(map(SERWTransform(4), graphs))
            InMemoryDataset.save(graphs, str(folder / "data_set.pt"))
            stored["on the data set"] = run_on_data_set(model, graphs).detach()
    torch.save(stored, folder / "models.pt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
