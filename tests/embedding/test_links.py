"""`LowRankEmbedding` without attributes."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from pyg_mer import LowRankEmbedding
from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph
from tests.graphs import FORMATS, KINDS, in_format, random_graph


@pytest.mark.parametrize("width", [6, 40])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "edgeless"])
def test_seen_and_new_nodes_equal_the_dense_formula(kind, width, device, kernel):
    edge_index, weight = random_graph(kind, 40, 160)
    seen = [part.to(device) for part in subgraph(torch.arange(34), edge_index, weight)]
    model = LowRankEmbedding(width, num_hops=3).fit(None, *seen, num_nodes=34)
    out = model(None, edge_index.to(device), weight.to(device), num_nodes=40)
    expected = oracle.link_embedding(oracle.undirected(edge_index, weight, 40), width, 34, hops=3)
    assert out.shape == (40, width)
    oracle.assert_same_geometry(out, expected, atol=1e-5, rtol=0)


def test_seen_and_new_nodes_land_near_their_class(device):
    data = planted_graph(300).to(device)
    seen = data.edge_index[:, (data.edge_index < 240).all(0)]
    out = LowRankEmbedding(8).fit(None, seen)(None, data.edge_index, num_nodes=300)
    assert centroid_accuracy(out, data.y.cpu(), test=slice(30, 240)) > 0.85
    assert centroid_accuracy(out, data.y.cpu(), test=slice(240, None)) > 0.8


@pytest.mark.parametrize("name", FORMATS)
def test_every_graph_format_agrees(name, device):
    graph = random_graph("duplicated", device=device)
    other = in_format(name, *graph, 12)
    expected = LowRankEmbedding(4).fit(None, *graph)(None, *graph)
    assert_close(LowRankEmbedding(4).fit(None, *other)(None, *other), expected)


def test_trailing_isolated_nodes_keep_their_rows():
    edge_index = random_graph("directed")[0]
    model = LowRankEmbedding(4).fit(Data(edge_index=edge_index, num_nodes=15))
    assert model(None, edge_index).shape == (15, 4)
    assert model(None, edge_index, num_nodes=17).shape == (17, 4)


@pytest.mark.parametrize("width", [4, 64])
def test_degenerate_graphs_give_finite_output(width, device):
    nodes = torch.arange(30)
    complete, star = torch.ones(30, 30).nonzero().T, torch.stack([nodes * 0, nodes])
    for edge_index in complete, star, star[:, :2], star[:, :0]:
        graph = Data(edge_index=edge_index, num_nodes=30).to(device)
        out = LowRankEmbedding(width).fit(graph)(graph)
        assert out.shape == (30, width)
        assert out.isfinite().all()


def test_bad_input_is_named():
    x, edge_index = torch.rand(12, 5), random_graph("directed")[0]
    model = LowRankEmbedding(4).fit(None, edge_index)
    with pytest.raises(ValueError, match="Pass None as 'x'"):
        model(x, edge_index)
    with pytest.raises(ValueError, match="'num_nodes' must be at least 12"):
        model(None, edge_index[:, :0], num_nodes=5)
    with pytest.raises(ValueError, match="'x' is None or empty but the model was fitted on 5"):
        model.fit(x, edge_index)(None, edge_index)
