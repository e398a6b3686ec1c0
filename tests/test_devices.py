"""What the layers ask of a GPU, and of a device that has neither float64 nor sparse tensors."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_mer import MERGCN, PreparedGraph, SERWConv, accelerate, devices, serw_norm
from pyg_mer.nn import base
from tests.nn.table import TABLE, Case
from tests.standin import DEVICE, standin


@pytest.fixture
def no_csr(monkeypatch):
    """The stand-in holds no sparse tensors, so products gather their messages."""
    monkeypatch.setattr("pyg_mer.kernels.product._suits_csr", lambda *_: False)


MODELS = {
    "GCN": lambda: pyg.GCN(24, 32, 3, dropout=0.5),
    "SAGE": lambda: pyg.GraphSAGE(24, 32, 3, dropout=0.5),
    "GAT": lambda: pyg.GAT(24, 32, 3, heads=4, dropout=0.5),
    "GAT without loops": lambda: pyg.GAT(24, 32, 3, heads=4, add_self_loops=False),
}


def step(model, x, *graph, **named):
    out = model(x, *graph, **named)
    return out, torch.autograd.grad(out.square().sum(), [*model.parameters()])


def counts_of_second_step(model, new_graph):
    with standin(is_cuda=True) as counts:
        model, x = model.to(DEVICE), torch.randn(50, 24).to(DEVICE)
        first, second = (torch.randint(50, (2, 300)).to(DEVICE) for _ in range(2))
        step(model, x, first)
        counts.launches = counts.waits = 0
        step(model, x, second if new_graph else first)
    return counts.launches, counts.waits


def assert_same_as_on_the_host(model, is_cuda, *given, **named):
    expected = step(model, *given, **named)
    with standin(is_cuda):
        named = {name: each.to(DEVICE) for name, each in named.items()}
        out, grads = step(model.to(DEVICE), *(each.to(DEVICE) for each in given), **named)
        assert_close((out.cpu(), [each.cpu() for each in grads]), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("new_graph", [False, True])
def test_a_small_step_asks_no_more_of_a_gpu_than_in_pyg(name, new_graph):
    launches, waits = counts_of_second_step(accelerate(MODELS[name]()), new_graph)
    pygs_launches, pygs_waits = counts_of_second_step(MODELS[name](), new_graph)
    assert 0 < launches <= pygs_launches
    assert waits <= pygs_waits


@pytest.mark.parametrize(("new_graph", "most"), [(False, 30), (True, 40)])
def test_serw_conv_on_a_small_graph_launches_little_and_waits_once(new_graph, most):
    launches, waits = counts_of_second_step(SERWConv(24, 4, heads=8), new_graph)
    assert launches <= most
    assert waits == 1


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_cuda", [True, False])
def test_only_cuda_sorts_a_large_graph(name, is_cuda, monkeypatch, no_csr):
    monkeypatch.setattr(devices, "FEWEST_SPARED_NUMBERS", 300 * 8)
    model, x, sizes, find = (
        accelerate(MODELS[name]().eval()),
        torch.randn(50, 24),
        [],
        base.find_graph,
    )
    monkeypatch.setattr(
        base, "find_graph", lambda g, *a: sizes.extend([g.size(1)] * (not g.is_cpu)) or find(g, *a)
    )
    for edges in 100, 400:
        index = torch.randint(50, (2, edges))
        assert_same_as_on_the_host(copy.deepcopy(model), is_cuda, x, index)
    assert sizes == [400] * 3 * is_cuda


def test_cuda_leaves_to_pyg_what_torchs_operators_cannot_spare(monkeypatch):
    monkeypatch.setattr(devices, "FEWEST_SPARED_NUMBERS", 1)
    monkeypatch.delattr(base, "find_graph")
    for layer in pyg.GATv2Conv(24, 8, 4), pyg.SAGEConv(24, 24, "max"):
        with standin(is_cuda=True):
            given = torch.randn(50, 24).to(DEVICE), torch.randint(50, (2, 300)).to(DEVICE)
            assert accelerate(layer).to(DEVICE)(*given).shape[0] == 50


def test_the_rule_weighs_edges_and_width():
    assert devices.outweighs_launches(10**6, 64)
    assert not devices.outweighs_launches(10**5, 64)
    assert not devices.outweighs_launches(10**9, 8)


@pytest.mark.parametrize("name", TABLE)
def test_on_another_device_every_layer_is_pygs(name, monkeypatch):
    monkeypatch.setattr(devices, "FEWEST_SPARED_NUMBERS", -(2**62))
    monkeypatch.delattr(base, "find_graph")
    with standin(is_cuda=False):
        case = Case(name, 0, DEVICE, torch.float32, form="list", in_channels=4, two_sets=False)
        torch.manual_seed(0)
        ours = case.call(case.ours).cpu()
        torch.manual_seed(0)
        assert_close(ours, case.call(case.theirs).cpu(), equal_nan=True)


@pytest.mark.parametrize("is_cuda", [True, False])
@pytest.mark.parametrize("variant", ["rw", "sym", "unnorm", "mixed"])
@pytest.mark.parametrize("form", ["plain", "weighted", "precomputed", "prepared"])
def test_mergcn_gives_the_hosts_results(is_cuda, variant, form, request):
    if is_cuda:
        request.getfixturevalue("no_csr")
    model, x = MERGCN(5, 8, 2, 3, heads=4, variant=variant, residual=True), torch.randn(20, 5)
    index, named = torch.randint(20, (2, 90)), {}
    if form == "weighted":
        named["edge_weight"] = torch.rand(90)
    elif form == "precomputed":
        index, named["edge_serw"] = serw_norm(index, None, 20, heads=4, variant=variant)
    elif form == "prepared":
        index = PreparedGraph(index, None, 20, heads=4, variant=variant)
    assert_same_as_on_the_host(model, is_cuda, x, index, **named)


def test_edge_weights_learn_on_a_device_without_float64():
    conv, x, index = SERWConv(5, 2, heads=3), torch.randn(20, 5), torch.randint(20, (2, 90))
    weight = torch.rand(90, requires_grad=True)
    expected = torch.autograd.grad(conv(x, index, weight).square().sum(), weight)
    with standin(is_cuda=False):
        out = conv.to(DEVICE)(*(each.to(DEVICE) for each in (x, index, weight)))
        assert_close(torch.autograd.grad(out.square().sum(), weight), expected)
