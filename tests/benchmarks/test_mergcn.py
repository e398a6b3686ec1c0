"""A comparison is only as good as its baselines and its shortcuts."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN

from benchmarks.graphs import random_graph
from benchmarks.mergcn import accuracy, models, tasks
from benchmarks.mergcn.settings import Settings, read_settings
from benchmarks.mergcn.training import labelled, train

CPU = torch.device("cpu")


@pytest.fixture
def graph(monkeypatch):
    edge_index = random_graph(200, 400).unique(dim=1)
    data = Data(torch.rand(200, 5), edge_index, y=torch.randint(3, (200,)))
    monkeypatch.setattr(tasks, "_graphs", lambda *_: [[data]])
    return data


def test_the_gat_baseline_is_pygs_model(graph):
    ours = models.build("GAT", 5, 3, Settings(output_heads=8))
    theirs = GAT(5, 64, 2, 3, heads=8, act="leaky_relu")
    for one, other in zip(ours.convs, theirs.convs, strict=True):
        other.lin = one.lin
        other.att_dst.data, other.att_src.data = one.attention.data[:, None]
    out = models.run(ours, models.weigh("GAT", graph, Settings()))
    assert_close(out, theirs(graph.x, graph.edge_index))


@pytest.mark.parametrize("name", ["control", "GCN"])
def test_without_dropout_gcns_weights_give_pygs_model(graph, name):
    ours, theirs = models.build(name, 5, 3, Settings()), GCN(5, 64, 2, 3, act="leaky_relu")
    theirs.load_state_dict(ours.state_dict())
    out = models.run(ours, models.weigh(name, graph, Settings()))
    assert_close(out, theirs(graph.x, graph.edge_index))


@pytest.mark.parametrize("name", ["rw", "GAT", "GCN"])
def test_leaving_out_far_nodes_changes_no_output(graph, name):
    settings = Settings(output_hops=2)
    model = models.build(name, 5, 3, settings)
    part, whole = (
        tasks.load_task(
            "", None, lambda data: models.weigh(name, data, settings), settings, 0, shortcut=short
        ).train[0]
        for short in (True, False)
    )
    assert part.num_nodes < whole.num_nodes
    assert_close(*(labelled(models.run(model, data), data) for data in (part, whole)))


def test_test_labels_do_not_reach_training_or_selection(graph):
    settings = replace(Settings(), epochs=8, consistency=1.0, dropout=0.5)
    before = train("", "rw", settings, 0, None, CPU)
    test_nodes = tasks.node_split(graph, 0)[2]
    graph.y[test_nodes] = 0
    after = train("", "rw", settings, 0, None, CPU)
    assert before.pop("test") != after.pop("test")
    assert before == after


def test_every_recipe_has_settings_for_every_data_set():
    for recipe, dataset, _ in accuracy.cells(accuracy.argument_parser(None).parse_args([])):
        assert read_settings(dataset, recipe)
