"""The search treats three models alike, sees validation data only, and resumes."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data

from benchmarks import store
from benchmarks.graphs import random_graph
from benchmarks.mergcn import models, search, tasks, tuned
from benchmarks.mergcn.settings import RECIPES, Settings, read_choices, read_settings
from pyg_mer import acceleration_report

MODELS = list(search.LAYER_CHOICES)
SMALL = {
    "num_layers": [1, 2],
    "norm": ["batch_norm", None],
    "linear_head": [True],
    "epochs": [3],
    "select_by": ["score"],
}


@pytest.fixture
def graph(monkeypatch):
    edge_index = random_graph(200, 400).unique(dim=1)
    data = Data(torch.rand(200, 5), edge_index, y=torch.randint(3, (200,)))
    monkeypatch.setattr(tasks, "_graphs", lambda *_: [[data]])
    monkeypatch.setattr(search, "read_choices", lambda *_: SMALL)
    monkeypatch.setattr(tuned, "SPLITS", {"squirrel": (1, 2), "Computers": (1, 2)})
    return data


def options(out, *flags):
    return tuned.argument_parser().parse_args([f"--out={out}", *flags])


@pytest.mark.parametrize("residual", [False, True])
def test_gcn_has_the_published_architecture(graph, residual):
    settings = Settings(linear_head=True, residual=residual, norm="layer_norm")
    model = models.build("GCN", 5, 3, settings).double()
    matrix = torch.eye(200, dtype=torch.float64).index_put(
        (*graph.edge_index,), torch.ones(1).double()
    )
    scale = matrix.sum(1).rsqrt()
    hidden = x = graph.x.double()
    for layer in model.convs:
        conv = layer.conv if residual else layer
        out = (scale[:, None] * matrix * scale) @ hidden @ conv.lin.weight.T
        hidden = F.layer_norm(out + layer.res(hidden) if residual else out, (64,)).relu()
    assert_close(model(x, graph.edge_index), model.lin(hidden))


def test_on_a_ring_the_models_agree_in_training(graph):
    """All weights are a third there, so anything else that differs would show."""
    ring = torch.stack([torch.arange(200), torch.arange(200).roll(1)])
    data = Data(torch.rand(200, 5), torch.cat([ring, ring.flip(0)], 1))
    settings = Settings(linear_head=True, residual=True, norm="batch_norm", dropout=0.5)
    ours, gcn, gat = (models.build(name, 5, 3, settings) for name in MODELS)
    state = ours.state_dict()
    gcn.load_state_dict({key: state[key.replace(".conv.", ".")] for key in gcn.state_dict()})
    gat.load_state_dict({key: state.get(key, 0 * x) for key, x in gat.state_dict().items()})
    outputs = []
    for name, model in zip(MODELS, (ours, gcn, gat), strict=True):
        assert not any(acceleration_report(model).obstacles.values())
        torch.manual_seed(0)
        outputs.append(models.run(model, models.weigh(name, data, settings)))
    assert_close(outputs[1:], [outputs[0]] * 2, atol=1e-4, rtol=1e-4)


def test_each_step_builds_on_the_last_and_a_tie_keeps_the_start():
    tried = []

    def trial(settings):
        tried.append((settings.num_layers, settings.residual, settings.dropout))
        validation = -abs(settings.num_layers - 4) + settings.residual
        return [{"validation": validation, "test": -validation}]

    choices = {"num_layers": [2, 4, 8], "lr": [0.5], "residual": [False, True], "dropout": [0.2, 0]}
    found = search.climb(choices, trial)
    assert found.chosen == Settings(num_layers=4, lr=0.5, residual=True, dropout=0.2)
    assert tried == [
        (2, False, 0.2),
        (4, False, 0.2),
        (8, False, 0.2),
        (4, True, 0.2),
        (4, True, 0),
    ]
    assert found.steps["num_layers"] == {2: -2, 4: 0, 8: -4}


@pytest.mark.parametrize("model", MODELS)
def test_test_labels_do_not_reach_the_search(graph, model, tmp_path):
    before = search.search("", model, 1, options(tmp_path / "before"))
    graph.y[tasks.node_split(graph, 0)[2]] = 0
    after = search.search("", model, 1, options(tmp_path / "after"))
    assert (before.chosen, before.steps) == (after.chosen, after.steps)
    assert [run["test"] for (run,) in before.trials] != [run["test"] for (run,) in after.trials]


def test_a_split_has_the_shares_of_its_recipe(graph):
    settings = Settings(linear_head=True, train_share=0.6, validation_share=0.2)
    task = tasks.load_task("", None, lambda data: data, settings, 0)
    parts = [part.nodes for (part,) in (task.train, task.validation, task.test)]
    assert [*map(len, parts)] == [120, 40, 40]
    assert len(torch.cat(parts).unique()) == 200


def test_an_interrupted_search_shows_whole_graphs_and_resumes(graph, tmp_path):
    first = tuned.tune_all(options(tmp_path))
    (path,) = tmp_path.glob("raw/*/*.jsonl")
    rows = path.read_text().splitlines(keepends=True)
    path.write_text("".join(rows[:-1]))
    assert tuned.tune_all(options(tmp_path, "--stored")) == {"squirrel": first["squirrel"]}
    resumed = tuned.tune_all(options(tmp_path))
    assert len(path.read_text().splitlines()) == len(rows)
    assert tuned.score(resumed["Computers"].control) == tuned.score(first["Computers"].control)
    last = [each["Computers"].outcomes["GAT"].final[-1]["test"] for each in (first, resumed)]
    assert last[0] == last[1]


def test_a_lead_is_paired_by_split():
    ours, theirs = ([{"test": x} for x in scores] for scores in ((11, 53), (10, 50)))
    assert tuned.lead(ours, theirs) == "+2.0 ± 1.0"


@pytest.mark.parametrize("dataset", tuned.SPLITS)
def test_depth_skips_and_norms_are_searched_on_every_graph(dataset):
    choices = read_choices(dataset, "search")
    assert len(choices["num_layers"]) > 2
    assert set(choices["residual"]) == {False, True}
    assert set(choices["norm"]) == {None, "batch_norm", "layer_norm"}


def test_the_shipped_recipes_are_what_the_stored_search_chose():
    found = tuned.tune_all(options(store.ROOT / "benchmarks/results", "--stored"))
    assert {path.stem for path in RECIPES.glob("tuned/*.toml")} == set(found) != set()
    for dataset, each in found.items():
        for model, outcome in each.outcomes.items():
            assert read_settings(f"tuned/{dataset}", model) == [outcome.search.chosen]
