"""The methods compared. Each is fitted on one graph and returns a function that embeds any."""

from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import PPI
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_undirected

from benchmarks import harness
from benchmarks.embedding import dgi, prone
from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.sparse import SparseMatrix

Embed = Callable[[Data], Tensor]
Method = Callable[[Data], Embed]
MARGINS = (1, 5, 10, 20)


def low_rank(data: Data, **options) -> Embed:
    """Like the other methods, it follows `torch.manual_seed`."""
    return LowRankEmbedding(seed=torch.initial_seed() % 2**63, **options).fit(data, progress=False)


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


def deep_graph_infomax(data: Data, epochs: int) -> Embed:
    return next(islice(dgi.train(data), epochs - 1, None)).embed


METHODS: dict[str, Method] = {
    "LowRankEmbedding": low_rank,
    "Without Z": partial(low_rank, readout="plain"),
    "EmbeddingPropagation": embedding_propagation,
    "Smoothed SVD": smoothed_svd,
    "Attributes": attributes,
    "LowRankEmbedding(2048)": partial(low_rank, embedding_dim=2048),
    "LowRankEmbedding(nonlinear=False)": partial(low_rank, nonlinear=False),
    'attributes="words"': partial(low_rank, attributes="words"),
    **{
        f"As published, {width} columns": partial(
            low_rank, embedding_dim=width, readout="thesis", attributes="words"
        )
        for width in (100, 400)
    },
    **{
        f"As published, margin {margin}": partial(
            embedding_propagation, attributes="words", readout="own", margin=margin
        )
        for margin in MARGINS
    },
}
WITHOUT_ATTRIBUTES: dict[str, Embed] = {
    "LowRankEmbedding": lambda data: low_rank(data, embedding_dim=128)(data),
    "ProNE": partial(prone.embed, width=128),
    "EmbeddingPropagation": lambda data: embedding_propagation(data, embedding_dim=128)(data),
}


def method_named(name: str, dgi_epochs: int) -> Method:
    return partial(deep_graph_infomax, epochs=dgi_epochs) if name == "DGI" else METHODS[name]


@cache
def load(name: str, root: Path, device: torch.device) -> Data:
    data = harness.load(name, root)[0].to(device)
    data.x = data.x.to_dense()
    return data


@cache
def load_ppi(root: Path, device: torch.device) -> list[Batch]:
    parts = (PPI(root / "PPI", split) for split in ("train", "val", "test"))
    return [Batch.from_data_list(list(part)).to(device) for part in parts]
