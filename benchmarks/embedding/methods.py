"""The methods compared. Each is fitted on one graph and returns a function that embeds any."""

from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_undirected

from benchmarks import harness
from benchmarks.embedding import dgi
from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.sparse import SparseMatrix

Embed = Callable[[Data], Tensor]
Method = Callable[[Data], Embed]


def low_rank(data: Data, **options) -> Embed:
    return LowRankEmbedding(**options).fit(data, progress=False)


def embedding_propagation(data: Data, **options) -> Embed:
    model = EmbeddingPropagation(data.num_nodes, data.num_features, **options)
    return model.fit(data, progress=False)


def attributes(_: Data) -> Embed:
    return lambda graph: normalize(graph.x)


def smoothed_svd(data: Data) -> Embed:
    """Unit rows, rank 256, the sum of hops 1 to 8 of GCN's matrix, and unit rows again."""
    basis = torch.svd_lowrank(normalize(data.x), min(272, *data.x.shape), niter=4)[2][:, :256]

    def embed(graph: Data) -> Tensor:
        index, weight = gcn_norm(to_undirected(graph.edge_index), num_nodes=graph.num_nodes)
        step = SparseMatrix.from_entries(*index, weight, (graph.num_nodes,) * 2)
        signal = normalize(graph.x) @ basis
        total = torch.zeros_like(signal)
        for _ in range(8):
            signal = step @ signal
            total += signal
        return normalize(total)

    return embed


def deep_graph_infomax(data: Data) -> Embed:
    return next(islice(dgi.train(data), dgi.EPOCHS - 1, None)).embed


METHODS: dict[str, Method] = {
    "LowRankEmbedding": low_rank,
    "Without Z": partial(low_rank, readout="plain"),
    "EmbeddingPropagation": embedding_propagation,
    "Smoothed SVD": smoothed_svd,
    "DGI": deep_graph_infomax,
    "Attributes": attributes,
    "Thesis, d = 50": partial(low_rank, embedding_dim=100, readout="thesis"),
    "Thesis, d = 200": partial(low_rank, embedding_dim=400, readout="thesis"),
}
COMPARED = [name for name in METHODS if not name.startswith("Thesis")]
THESIS_READOUT = {
    "Cora": "Thesis, d = 50",
    "CiteSeer": "Thesis, d = 50",
    "PubMed": "Thesis, d = 200",
    "Wiki": "Thesis, d = 200",
}


@cache
def load(name: str, root: Path, device: torch.device) -> Data:
    data = harness.load(name, root)[0].to(device)
    data.x = data.x.to_dense()
    return data


def stored_embedding(method: str, name: str, options: Namespace) -> Tensor:
    """The embedding of a whole graph, kept on disk."""
    path = options.out / f"embeddings-{options.device.type}" / f"{name}, {method}.pt"
    if path.exists():
        return torch.load(path)
    data = load(name, options.root, options.device)
    torch.manual_seed(0)
    z = METHODS[method](data)(data).cpu()
    if method != "Attributes":
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(z, path)
    return z
