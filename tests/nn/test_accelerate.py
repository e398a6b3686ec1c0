import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub

from pyg_mer import GATConv, SERWConv, accelerate, acceleration_report, restore
from pyg_mer.nn import graph

DATA = KarateClub()[0]


def gat():
    return pyg.GAT(34, 16, 2, 4, heads=4, residual=True).double()


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(predict(model), DATA.y).backward()
        optimizer.step()


def predict(model):
    return model(DATA.x.double(), DATA.edge_index)


def test_a_model_trained_with_pyg_predicts_the_same_and_the_reverse():
    theirs, ours = gat(), accelerate(gat())
    for model in theirs, ours:
        train(model, torch.optim.Adam(model.parameters(), 0.02), 30)
        assert (predict(model).argmax(1) == DATA.y).float().mean() > 0.9
    assert_close(predict(theirs), predict(accelerate(theirs)), atol=1e-10, rtol=0)
    plain = gat()
    plain.load_state_dict(ours.state_dict())
    assert_close(predict(plain), predict(ours), atol=1e-10, rtol=0)


def test_an_optimiser_goes_on_as_if_nothing_had_happened(monkeypatch):
    models = [model := gat(), copy.deepcopy(model)]
    optimizers = [torch.optim.Adam(each.parameters(), 0.02) for each in models]
    train(models[0], optimizers[0], 10)
    train(models[1], optimizers[1], 5)
    before = [*models[1].parameters(), *models[1].modules()]
    assert accelerate(models[1]) is models[1]
    after = [*models[1].parameters(), *models[1].modules()]
    assert all(old is new for old, new in zip(before, after, strict=True))
    monkeypatch.delattr(pyg.GATConv, "forward")
    train(models[1], optimizers[1], 5)
    assert_close(models[0].state_dict(), models[1].state_dict(), atol=1e-8, rtol=0)


def test_lazy_and_heterogeneous_layers_and_a_layer_alone():
    relations = [("a", "to", "b"), ("b", "to", "a")]
    model = pyg.to_hetero(pyg.GAT((-1, -1), 8, 2, add_self_loops=False), (["a", "b"], relations))
    fused = accelerate(copy.deepcopy(model))
    assert sum(isinstance(module, GATConv) for module in fused.modules()) == 4
    x, index = {"a": torch.randn(5, 3), "b": torch.randn(6, 2)}, torch.randint(5, (2, 20))
    out = fused(x, dict.fromkeys(relations, index))
    model.load_state_dict(fused.state_dict())
    assert_close(out, model(x, dict.fromkeys(relations, index)))
    assert type(accelerate(accelerate(pyg.GATConv(3, 2)))) is GATConv


def test_the_report_says_why_a_layer_is_left_alone():
    class Own(pyg.GATConv):
        pass

    layers = {
        "gcn": pyg.GCNConv(3, 2), "own": Own(3, 2), "point": pyg.PointNetConv(),
        "hooked": pyg.SAGEConv(3, 2), "serw": SERWConv(3, 2),
    }  # fmt: skip
    hook = layers["hooked"].register_message_forward_hook(print)
    model = accelerate(torch.nn.ModuleDict(layers))
    assert type(model["own"]) is Own
    assert str(acceleration_report(model)).splitlines() == [
        "gcn (GCNConv): fast",
        "own (Own): unchanged, as it is a subclass of PyG's GATConv, "
        "and not of the one in pyg_mer.nn",
        "point (PointNetConv): unchanged, as pyg_mer.nn has no such layer",
        "hooked (SAGEConv): unchanged, as a hook or a patch needs its messages",
        "serw (SERWConv): fast",
    ]
    hook.remove()
    assert acceleration_report(model).obstacles["hooked"] is None
    assert acceleration_report(restore(model)).obstacles["gcn"] == "accelerate was not called on it"
    with pytest.raises(TypeError, match="'model' must be"):
        accelerate(pyg.GAT)


@pytest.mark.parametrize(
    ("model", "found"),
    [
        (pyg.PointNetConv(), "PointNetConv"),
        (pyg.SAGEConv(3, 2, "lstm"), "LSTM"),
        (pyg.MLP([3, 2]), "has no"),
    ],
)
def test_a_call_that_can_speed_up_no_layer_warns(model, found):
    with pytest.warns(UserWarning, match=f"(?s)can speed up no graph layer.*{found}"):
        accelerate(model)


def test_no_submodule_changes_its_class():
    model = pyg.GAT(5, 8, 2, heads=2, edge_dim=3, residual=True)
    before = [type(each) for each in model.modules() if not isinstance(each, pyg.MessagePassing)]
    after = accelerate(model).modules()
    assert [type(each) for each in after if not isinstance(each, pyg.MessagePassing)] == before


def test_a_cached_layer_keeps_its_first_graph_on_every_path():
    theirs, x = pyg.GCNConv(34, 2, cached=True), DATA.x
    ours, other = accelerate(copy.deepcopy(theirs)), DATA.edge_index[:, :9]
    expected = theirs(x, DATA.edge_index)
    assert_close([ours(x, DATA.edge_index), ours(x, other)], [expected] * 2)
    assert_close([copy.deepcopy(ours)(x, other), restore(ours)(x, other)], [expected] * 2)
    for layer in accelerate(ours), theirs:
        torch.manual_seed(0)
        layer.reset_parameters()
    assert_close(ours(x, other), theirs(x, other))


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("bases", [None, 2])
def test_a_relational_layer_on_nodes_without_features(aggr, bases):
    theirs = pyg.RGCNConv(34, 3, 4, num_bases=bases, aggr=aggr).double()
    given, results = (None, DATA.edge_index, torch.randint(4, (156,))), []
    for layer in accelerate(copy.deepcopy(theirs)), theirs:
        out = layer(*given)
        results.append((out, torch.autograd.grad(out.sin().sum(), layer.parameters())))
    assert_close(*results, atol=1e-10, rtol=0)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("relations", [5, 60])  # Most nodes receive along most of them, or few do.
def test_relations_in_several_runs(aggr, relations, monkeypatch):
    monkeypatch.setattr("pyg_mer.nn.rgcn_conv.RUN_PAIRS", 1)
    theirs, x = pyg.RGCNConv(4, 3, relations, aggr=aggr).double(), torch.randn(34, 4).double()
    kinds = torch.randint(relations, (400,))
    given, results = (x.requires_grad_(), torch.randint(34, (2, 400)), kinds), []
    for layer in accelerate(copy.deepcopy(theirs)), theirs:
        out = layer(*given)
        results.append((out, torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])))
    assert_close(*results, atol=1e-10, rtol=0)


def test_an_unknown_relation_is_refused_as_in_pyg():
    with pytest.raises(RuntimeError, match="index 4 is out of bounds"):
        accelerate(pyg.RGCNConv(34, 3, 4))(DATA.x, DATA.edge_index, torch.arange(156) % 5)


@pytest.mark.parametrize("aggr", ["add", "max", "min"])
def test_batches_of_features_and_nan(aggr):
    theirs, x = pyg.SimpleConv(aggr), torch.randn(3, 2, 34, 5)
    x[0, 0, 7, 1], x[1, 1, 8] = torch.nan, torch.inf
    ours = accelerate(copy.deepcopy(theirs))
    assert_close(ours(x, DATA.edge_index), theirs(x, DATA.edge_index), equal_nan=True)


def test_many_relations_through_one_layer_are_each_sorted_once(monkeypatch):
    sorts, sort = [], graph.sort_edges
    monkeypatch.setattr(graph, "sort_edges", lambda *given: sorts.append(1) or sort(*given))
    conv, relations = accelerate(pyg.SAGEConv(34, 2)), list(torch.randint(34, (9, 2, 50)))
    for index in relations * 3:
        conv(DATA.x, index)
    assert len(sorts) == 9
