"""The measurements of the timing scripts: wall seconds from loaded data to embeddings."""

from argparse import Namespace

import torch
from threadpoolctl import threadpool_limits
from torch_geometric.data import Data

from benchmarks import harness
from benchmarks.embedding import dgi, methods, unattributed_data
from benchmarks.embedding.methods import METHODS
from pyg_mer import EmbeddingPropagation, LowRankEmbedding

REPEATS = 3
SMALL_BATCHES = {"batch_size": 64, "lr": 0.001, "identity_decay": 0, "word_decay": 0}


def _median(method: str, data: Data, options: Namespace) -> float:
    return harness.median_seconds(lambda: METHODS[method](data)(data), options.device, REPEATS)


def whole_graph(method: str, name: str, options: Namespace) -> float:
    return _median(method, methods.load(name, options.root, options.device), options)


def dgi_run(name: str, epochs: int, seed: int, options: Namespace) -> float:
    data = methods.load(name, options.root, options.device)
    methods.deep_graph_infomax(data, 1)(data)  # to warm up
    torch.manual_seed(seed)
    return harness.seconds(lambda: methods.deep_graph_infomax(data, epochs)(data), options.device)


def small_batches(epochs: int, options: Namespace) -> float:
    data = methods.load("Cora", options.root, options.device)
    model = EmbeddingPropagation(data.num_nodes, data.num_features, margin=20, seed=0)
    return harness.seconds(
        lambda: model.fit(data, epochs=epochs, progress=False, **SMALL_BATCHES)(data),
        options.device,
    )


def ppi(method: str, options: Namespace) -> float:
    splits = methods.load_ppi(options.root, options.device)
    return harness.median_seconds(
        lambda: list(map(METHODS[method](splits[0]), splits)), options.device, REPEATS
    )


def ppi_with_dgi(epochs: int, options: Namespace) -> float:
    splits = methods.load_ppi(options.root, options.device)
    graphs = [graph for split in splits for graph in split.to_data_list()]

    def run(train: list[Data], count: int, embedded: list[Data]) -> None:
        training = dgi.train_on_graphs(train)
        encoder = [next(training) for _ in range(count)][-1]
        list(map(encoder.embed, embedded))

    run(graphs[:1], 1, graphs[:1])  # to warm up
    torch.manual_seed(0)
    return harness.seconds(lambda: run(graphs[: len(splits[0])], epochs, graphs), options.device)


def unattributed(method: str, name: str, options: Namespace) -> float:
    """On one thread, since ProNE's sparse products use no more."""
    data = unattributed_data.load(name, options.root, options.device)
    embed, threads = methods.WITHOUT_ATTRIBUTES[method], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            return harness.median_seconds(lambda: embed(data), options.device, REPEATS)
    finally:
        torch.set_num_threads(threads)


def _spread(data: Data, split: int, width: int | None) -> Data:
    """Each word split over this many columns, which lie at random among `width` if it is given."""
    generator, x = torch.Generator().manual_seed(0), data.x.cpu().to_sparse()
    row, col = x.indices()
    col = col * split + torch.randint(split, col.shape, generator=generator)
    if width is not None:
        col = torch.randperm(width, generator=generator)[col]
    shape = (len(x), width or split * x.size(1))
    x = torch.sparse_coo_tensor(torch.stack([row, col]), x.values(), shape, check_invariants=True)
    return Data(x.coalesce().to(data.x.device), data.edge_index)


def wide(method: str, name: str, split: int, width: int | None, options: Namespace) -> float:
    data = methods.load(name, options.root, options.device)
    return _median(method, _spread(data, split, width), options)


def wide_stream(count: int, split: int, width: int | None, options: Namespace) -> list[float]:
    """To fit on Cora cut into this many graphs, and to embed them one by one."""
    data, graphs = _spread(methods.load("Cora", options.root, options.device), split, width), []
    edges = Data(edge_index=data.edge_index, num_nodes=data.num_nodes)
    for nodes in torch.arange(data.num_nodes, device=options.device).tensor_split(count):
        x = data.x.index_select(0, nodes).coalesce()
        graphs.append(Data(x, edges.subgraph(nodes).edge_index))
    model = LowRankEmbedding().to(options.device)
    stages = lambda: model.fit(graphs, progress=False), lambda: list(map(model, graphs))
    return [harness.median_seconds(stage, options.device, REPEATS) for stage in stages]
