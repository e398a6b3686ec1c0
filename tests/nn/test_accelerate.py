import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub

from pyg_mer import GATConv, accelerate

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


def test_subclasses_and_other_layers_are_left_alone():
    class Own(pyg.GATConv):
        pass

    model = accelerate(torch.nn.ModuleList([Own(3, 2), pyg.GATv2Conv(3, 2)]))
    assert [type(module) for module in model] == [Own, pyg.GATv2Conv]
    with pytest.raises(TypeError, match="'model' must be"):
        accelerate(pyg.GAT)
