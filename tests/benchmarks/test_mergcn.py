"""A comparison is only as good as its baselines and its shortcuts."""

import argparse
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GATConv

from benchmarks import harness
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


def test_the_gat_baseline_is_pygs_layer(graph):
    ours = models.BaselineLayer("GAT", (5, 64), False, Settings())
    theirs = GATConv(5, 8, heads=8)
    theirs.lin, theirs.att_src, theirs.att_dst = ours.lin, ours.conv.att_src, ours.conv.att_dst
    data = models.weigh("GAT", graph, Settings())
    assert_close(ours(data.x, data.edge_index, None), theirs(graph.x, graph.edge_index))


def test_the_control_is_the_gcn_baseline_without_dropout(graph):
    settings = Settings(output_hops=3, residual=True)
    control, gcn = (models.build(name, 5, 3, settings) for name in ("control", "GCN"))
    gcn.load_state_dict(control.state_dict())
    assert_close(
        models.run(control, models.weigh("control", graph, settings)),
        models.run(gcn, models.weigh("GCN", graph, settings)),
    )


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
    test_nodes = tasks._node_split("", graph, 0)[2]
    graph.y[test_nodes] = 0
    after = train("", "rw", settings, 0, None, CPU)
    assert before.pop("test") != after.pop("test")
    assert before == after


def test_every_recipe_has_settings_for_every_model():
    for recipe, dataset, name in accuracy.cells(accuracy.argument_parser(None).parse_args([])):
        assert read_settings(dataset, recipe, name)


def test_results_resume_from_their_file(tmp_path):
    options = argparse.Namespace(out=tmp_path, device=CPU)
    assert harness.Results("table", options).get(["a", 1], lambda: 7) == 7
    resumed = harness.Results("table", options)
    assert resumed.get(["a", 1], lambda: 8) == 7
    assert resumed.get(["a", 2], lambda: 8) == 8
