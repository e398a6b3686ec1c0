"""Doing what an error message says ends the error."""

import pandas
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.utils import from_networkx

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from tests.embedding.planted import planted_graph

DATA = planted_graph(20)
X, EDGES = DATA.x, DATA.edge_index
ROWS, MASK = X[:, :3], torch.arange(20) < 12
WEIGHT = torch.ones(DATA.num_edges)
HETERO = HeteroData({"a": {"x": X}, ("a", "to", "a"): {"edge_index": EDGES}})


def fit(*graph, **options):
    return LowRankEmbedding(8).fit(*graph, **options)


def reading(attributes, x):
    return LowRankEmbedding(2, attributes=attributes, num_hops=1).fit(x, EDGES)


def train(*graph, size=20):
    return EmbeddingPropagation(size, 40, 4).fit(*graph, epochs=1)


def encode(inputs):
    model = EmbeddingPropagation(20, 0, 4, encoders={"a": torch.nn.Identity()})
    return model.fit(None, EDGES, inputs=inputs, epochs=1)


# What the message says, the refused call, and the call that follows it.
CASES = [
    (
        "data.edge_weight",
        lambda: fit(DATA, edge_weight=WEIGHT),
        lambda: fit(Data(X, EDGES, edge_weight=WEIGHT)),
    ),
    ("None as 'x'", lambda: fit(EDGES), lambda: fit(None, EDGES)),
    ("None as 'x'", lambda: fit(None, EDGES)(DATA), lambda: fit(None, EDGES)(None, EDGES)),
    ("None as 'x'", lambda: fit(pandas.DataFrame(EDGES.T)), lambda: fit(None, EDGES)),
    ("Edges come second", lambda: fit(EDGES.tolist()), lambda: fit(None, EDGES)),
    ("to_homogeneous", lambda: fit(HETERO), lambda: fit(HETERO.to_homogeneous())),
    ("to_homogeneous", lambda: fit([HETERO]), lambda: fit([HETERO.to_homogeneous()])),
    (
        "from_data_list",
        lambda: fit(DATA)([DATA, DATA]),
        lambda: fit(DATA)(Batch.from_data_list([DATA, DATA])),
    ),
    (
        "from_data_list",
        lambda: train([DATA, DATA], size=40),
        lambda: train(Batch.from_data_list([DATA, DATA]), size=40),
    ),
    ("Pass a list", lambda: fit(iter([DATA])), lambda: fit(list(iter([DATA])))),
    (
        "Turn it off",
        lambda: fit(DataLoader([DATA], drop_last=True)),
        lambda: fit(DataLoader([DATA])),
    ),
    ("Leave it out", lambda: fit([DATA], num_nodes=20), lambda: fit([DATA])),
    ("Add either", lambda: fit(Data(X)), lambda: fit(Data(X, EDGES[:, :0]))),
    (
        "Fit on one graph",
        lambda: fit([Data(None, EDGES, num_nodes=20)]),
        lambda: fit(Data(None, EDGES, num_nodes=20)),
    ),
    ("'auto'", lambda: reading("raw", X * 1e30), lambda: reading("auto", X * 1e30)),
    (
        r"nonzero\(\)\[:, 0\]",
        lambda: encode({"a": (ROWS[MASK], MASK.numpy())}),
        lambda: encode({"a": (ROWS[MASK], torch.as_tensor(MASK.numpy()).nonzero()[:, 0])}),
    ),
    (
        r"long\(\).flatten",
        lambda: encode({"a": (ROWS[:1], torch.ones(1, 1))}),
        lambda: encode({"a": (ROWS[:1], torch.ones(1, 1).long().flatten())}),
    ),
    (
        "other rows, as a pair",
        lambda: encode({"a": ROWS / MASK[:, None]}),
        lambda: encode({"a": (ROWS[MASK], torch.arange(12))}),
    ),
    (
        "torch.stack",
        lambda: encode({"a": list(ROWS)}),
        lambda: encode({"a": torch.stack(list(ROWS))}),
    ),
    ("Key it by", lambda: encode(ROWS), lambda: encode({"a": ROWS})),
]


@pytest.mark.parametrize(("advice", "refused", "followed"), CASES)
def test_the_advice_works(advice, refused, followed):
    with pytest.raises((TypeError, ValueError), match=advice):
        refused()
    followed()


@pytest.mark.parametrize("in_list", [False, True])
def test_the_advice_for_a_networkx_graph_works(in_list):
    graph = pytest.importorskip("networkx").path_graph(["ash", "elm", "oak"])
    with pytest.raises(TypeError, match="from_networkx"):
        fit([graph] if in_list else graph)
    assert len(fit(from_networkx(graph))(from_networkx(graph))) == 3
