"""One fixed piece of work for each method, on a graph of any size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GraphSAGE

from benchmarks.accelerate.timing import AS_WRITTEN, MATRICES
from pyg_mer import (
    MERGCN,
    EmbeddingPropagation,
    ImbalancedLabelClassifier,
    ImbalancedLabelPropagation,
    LaplacianLabelPropagation,
    LowRankEmbedding,
    ValuePropagation,
    accelerate,
)

WIDTH, CLASSES, LABELS, EPOCHS = 64, 5, 100, 2
WORK = f"""\
Every node has {WIDTH} dense attributes. A network has two layers and {WIDTH} hidden channels, in 8
heads where it has heads, and trains {EPOCHS} full-batch epochs, ours from a plain `edge_index`.
Propagation has {LABELS} known nodes, in {CLASSES} classes. The embeddings fit and embed with their
defaults, except that `EmbeddingPropagation` trains {EPOCHS} epochs."""
Method = Callable[[Data], object]


def make_data(edge_index: Tensor, nodes: int, device: torch.device) -> Data:
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(CLASSES, (nodes,), generator=generator)
    known = torch.randperm(nodes, generator=generator)[:LABELS].clone()
    x = torch.rand(nodes, WIDTH, generator=generator)
    return Data(x, edge_index, y=y, known=known).to(device)


def network(data: Data, make: Callable[..., Any], form: str = AS_WRITTEN) -> None:
    model, graph = make(WIDTH, WIDTH, 2, CLASSES).to(data.x.device), data.edge_index
    if form in MATRICES:
        graph = MATRICES[form](graph, data.num_nodes, isinstance(model, GCN))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, graph), data.y).backward()
        optimizer.step()


def accelerated(make: Callable[..., Any]) -> Method:
    return partial(network, make=lambda *sizes: accelerate(make(*sizes)))


def label_propagation(data: Data, features: bool = False) -> Tensor:
    model = ImbalancedLabelPropagation(progress=False)
    return model(data.y, data.edge_index, data.known, x=data.x if features else None)


def value_propagation(data: Data) -> Tensor:
    return ValuePropagation(progress=False)(data.x[:, 0], data.edge_index, data.known)


def embedding_propagation(data: Data) -> Tensor:
    model = EmbeddingPropagation(data.num_nodes, WIDTH)
    return model.fit_transform(data.x, data.edge_index, epochs=EPOCHS, progress=False)


def classifier(data: Data) -> object:
    """It builds a graph of its own, with at most as many edges as the given one."""
    neighbours = data.pop("edge_index").size(1) // (2 * len(data.x))
    y = torch.full_like(data.y, -1).index_copy_(0, data.known, data.y[data.known])
    return ImbalancedLabelClassifier(n_neighbors=neighbours).fit(data.x.numpy(), y.numpy())


gat = partial(GAT, heads=8)
OURS: dict[str, Method] = {
    "`GCN` after `accelerate`": accelerated(GCN),
    "`GraphSAGE` after `accelerate`": accelerated(GraphSAGE),
    "`GAT` after `accelerate`": accelerated(gat),
    "`MERGCN`": partial(network, make=MERGCN),
    "`ImbalancedLabelPropagation`": label_propagation,
    "`ImbalancedLabelPropagation` with `x`": partial(label_propagation, features=True),
    "`ValuePropagation`": value_propagation,
    "`LowRankEmbedding`": lambda data: LowRankEmbedding().fit_transform(data, progress=False),
    "`EmbeddingPropagation`": embedding_propagation,
}
CLASSIFIER = "`ImbalancedLabelClassifier`"
# Other pages time these.
UNTIMED: dict[str, Method] = {
    '`LaplacianLabelPropagation("lgc")`': lambda data: LaplacianLabelPropagation("lgc")(
        data.y, data.edge_index, data.known
    ),
    "`LowRankEmbedding(128)` without `x`": lambda data: LowRankEmbedding(128).fit_transform(
        None, data.edge_index, num_nodes=data.num_nodes, progress=False
    ),
    CLASSIFIER: classifier,
}
# Each of PyG's networks on each form of the graph.
THEIRS: dict[str, dict[str, Method]] = {
    name: {AS_WRITTEN: partial(network, make=make)}
    | {form: partial(network, make=on_matrix, form=form) for form in MATRICES}
    for name, make, on_matrix in [
        ("PyG's `GCN`", GCN, partial(GCN, normalize=False)),
        ("PyG's `GAT`", gat, gat),
    ]
}


def find(name: str, form: str = AS_WRITTEN) -> Method:
    return THEIRS[name][form] if name in THEIRS else (OURS | UNTIMED)[name]
