"""Small outputs of every method, which a refactoring must not move.

After a change that is meant to move some, store those again: python -m tests.stored.outputs NAME...
"""

import sys
from functools import partial
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.utils import scatter

import pyg_mer

PATH = Path(__file__).with_suffix(".pt")


def make_graph():
    """Three planted classes, with words, measurements, weights, repeated edges and loops."""
    draw = partial(torch.rand, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = torch.arange(60) % 3
    edge_index = (draw(60, 60) < 0.02 + 0.15 * (y[:, None] == y)).nonzero().t()
    edge_index = torch.cat([edge_index, edge_index[:, :9]], dim=1)
    edge_index = edge_index[:, draw(edge_index.size(1)).argsort()]
    has_word = draw(60, 40) < 0.08 + 0.3 * (y[:, None] == torch.arange(40) % 3)
    return Data(
        x=draw(60, 5) + torch.eye(5)[y],
        words=(3 * draw(60, 40)).ceil() * has_word,
        edge_index=edge_index,
        edge_weight=draw(edge_index.size(1)) + 0.1,
        edge_attr=draw(edge_index.size(1), 2),
        prior=(draw(60, 3) + torch.eye(3)[y] / 2).softmax(1),
        mask=torch.arange(60) < 14,
        y=y,
    )


def layer(make, *names, features="x"):
    def run(data):
        conv = make().double()
        for parameter in conv.parameters():
            parameter.data = torch.arange(parameter.numel()).double().sin().view_as(parameter)
        out = conv(data[features], data.edge_index, *(data[name] for name in names))
        return out, *torch.autograd.grad(out.sin().sum(), list(conv.parameters()))

    return run


def walks(variant):
    return lambda data: pyg_mer.serw_norm(
        data.edge_index, data.edge_weight, heads=4, variant=variant
    )


def transformed(data):
    out = pyg_mer.SERWTransform(3)(Data(data.x, data.edge_index, edge_weight=data.edge_weight))
    # The sums at each node do not depend on the order of the edges.
    return scatter(out.edge_serw * out.edge_index[0, :, None], out.edge_index[1])


def propagation(model, tags=False, **evidence):
    def run(data):
        y = torch.eye(3, dtype=torch.float64)[data.y] if tags else data.y
        given = {name: data[key] for name, key in evidence.items()}
        return model(y, data.edge_index, data.mask, data.edge_weight, **given)

    return run


def classified(data):
    model = pyg_mer.ImbalancedLabelClassifier(5).fit(data.x[:50], data.y.where(data.mask, -1)[:50])
    return torch.from_numpy(model.predict_proba(data.x[50:]))


def embedding(make, features, **settings):
    def run(data):
        graph = data.get(features), data.edge_index, data.edge_weight
        out = make().double().fit(*graph, **settings)(*graph)
        # Inner products do not depend on the signs that an eigenvalue solver chose.
        return out[:20] @ out[:20].T

    return run


Imbalanced, LowRank = pyg_mer.ImbalancedLabelPropagation, pyg_mer.LowRankEmbedding
METHODS = {
    "SERWConv": layer(partial(pyg_mer.SERWConv, 5, 2, 3, residual=True, hops=2), "edge_weight"),
    "MERGCN": layer(partial(pyg_mer.MERGCN, 40, 8, 2, 3, heads=4), features="words"),
    "GATConv": layer(partial(pyg_mer.GATConv, 5, 2, 3, edge_dim=2), "edge_attr"),
    **{f"serw_norm, {name}": walks(name) for name in ("rw", "sym", "unnorm", "mixed")},
    "SERWTransform": transformed,
    "entropy_rate": lambda data: pyg_mer.entropy_rate(
        torch.cat([data.edge_index, data.edge_index.flip(0)], 1), walk_lengths=[0, 2, torch.inf]
    ),
    "knn_affinity": lambda data: pyg_mer.knn_affinity(data.x, 4),
    "knn_affinity, sparse": lambda data: pyg_mer.knn_affinity(data.words.to_sparse(), 60)[1][::9],
    "propagation": propagation(Imbalanced()),
    "propagation, gamma": propagation(Imbalanced(0.5)),
    "propagation, balanced": propagation(Imbalanced(balanced=True)),
    "propagation, tags": propagation(Imbalanced(multilabel=True), tags=True),
    "propagation, x": propagation(Imbalanced(), x="words"),
    "propagation, prior": propagation(Imbalanced(), prior="prior"),
    **{
        f"propagation, {name}": propagation(pyg_mer.LaplacianLabelPropagation(name))
        for name in ("gfhf", "lgc", "mr", "lpqc", "parw")
    },
    "classifier": classified,
    "LowRankEmbedding, words": embedding(partial(LowRank, 16), "words"),
    "LowRankEmbedding, measurements": embedding(partial(LowRank, 16), "x"),
    "LowRankEmbedding, thesis": embedding(partial(LowRank, 16, readout="thesis"), "words"),
    "LowRankEmbedding, links": embedding(partial(LowRank, 8), "none"),
    "EmbeddingPropagation": embedding(
        partial(pyg_mer.EmbeddingPropagation, 60, 40, 8, seed=0), "words", epochs=3
    ),
}

if __name__ == "__main__":
    stored = torch.load(PATH) if PATH.exists() else {"graph": make_graph().to_dict()}
    graph = Data.from_dict(stored["graph"])
    torch.save(stored | {name: METHODS[name](graph) for name in sys.argv[1:] or METHODS}, PATH)
