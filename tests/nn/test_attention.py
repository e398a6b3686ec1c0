"""What the attention layers share, beyond the table of all layers."""

import copy
import gc
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_mer import accelerate, nn
from pyg_mer.nn import attention
from tests.allocations import Largest
from tests.nn.table import Case

pytestmark = pytest.mark.usefixtures("kernel")
EXACT = {"atol": 1e-10, "rtol": 1e-10}
each_layer = pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])


@each_layer
@pytest.mark.parametrize("seed", range(8))
def test_the_output_depends_on_the_attention_that_is_returned(name, seed):
    case, results = Case(name, seed, form="list"), []
    for layer in case.ours, case.theirs:
        torch.manual_seed(0)
        out, (index, weights) = layer(
            case.x, case.graph, **case.named, return_attention_weights=True
        )
        results.append((out, index, weights, torch.autograd.grad(out.square().sum(), weights)))
    assert_close(*results, **EXACT)


@each_layer
def test_false_returns_what_pyg_returns_for_it(name):
    case = Case(name, 0, form="list", dropout=0, in_channels=4)
    given = {**case.named, "return_attention_weights": False}
    assert_close(*(layer(case.x, case.graph, **given) for layer in (case.ours, case.theirs)))


@each_layer
@pytest.mark.parametrize("seed", range(12))
def test_a_graph_too_large_for_one_block(name, seed, monkeypatch):
    blocks, split = [], attention._blocks
    monkeypatch.setattr(attention, "BLOCK_BYTES", 72)
    monkeypatch.setattr(
        attention, "_blocks", lambda *given: blocks.append(split(*given)) or blocks[0]
    )
    case = Case(name, seed, form="list", dropout=0, heads=3)
    assert_close(case.results(accelerate(case.ours)), case.results(case.theirs), **EXACT)
    assert len(blocks[0]) > 1


def test_blocks_draw_the_same_dropout_in_the_backward_pass(monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_BYTES", 800)
    conv, index = nn.GATConv(3, 2, heads=4, dropout=0.5).double(), torch.randint(12, (2, 200))

    def run(x):
        torch.manual_seed(0)
        return conv(x, index)

    assert torch.autograd.gradcheck(
        run, torch.randn(12, 3).double().requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize("name", ["GATv2Conv", "TransformerConv", "GCNConv", "SAGEConv"])
def test_no_tensor_has_every_channel_of_every_edge(name, monkeypatch):
    monkeypatch.setattr("pyg_mer.kernels.product._GATHERED_AT_ONCE", 2000)
    conv = getattr(nn, name)(4, 32, **{"aggr": "max"} if name == "SAGEConv" else {})
    with Largest() as largest:
        conv(torch.randn(12, 4, requires_grad=True), torch.randint(12, (2, 900))).sum().backward()
    assert largest.size < 900 * 32 / 4


def test_a_layer_keeps_no_edge_features_that_the_caller_has_dropped(monkeypatch):
    kept, find = [], attention._entry_features

    def watched(*given):
        kept.append(weakref.ref(found := find(*given)))
        return found

    monkeypatch.setattr(attention, "_entry_features", watched)
    conv, index, features = (
        nn.GATConv(3, 2, edge_dim=5),
        torch.randint(9, (2, 30)),
        torch.rand(30, 5),
    )
    conv(torch.randn(9, 3), index, features)
    assert kept[0]() is not None
    del features
    gc.collect()
    assert kept[0]() is None


@each_layer
def test_blocks_compute_again_with_what_the_layer_had(name, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_BYTES", 800)
    conv, results = getattr(nn, name)(3, 2, heads=4, dropout=0.5, edge_dim=2), []
    given = torch.randn(12, 3), torch.randint(12, (2, 200)), torch.randn(200, 2)
    others = {key: torch.randn_like(each).requires_grad_() for key, each in conv.named_parameters()}
    holder = copy.deepcopy(conv)
    holder.load_state_dict(others)
    for run, wanted in (
        (lambda: holder(*given), holder.parameters()),
        (
            lambda: [torch.func.functional_call(conv, others, given), conv.eval()][0],
            others.values(),
        ),
    ):
        torch.manual_seed(0)
        results.append(torch.autograd.grad(run().sin().sum(), [*wanted]))
    assert_close(*results)


@each_layer
def test_without_edges_the_same_parameters_get_gradients(name):
    options = {} if name == "TransformerConv" else {"add_self_loops": False}
    theirs, results = getattr(pyg, name)(3, 2, edge_dim=2, **options), []
    for layer in accelerate(copy.deepcopy(theirs)), theirs:
        layer(torch.ones(4, 3), torch.empty(2, 0).long(), torch.empty(0, 2)).sum().backward()
        results.append([each.grad for each in layer.parameters()])
    assert_close(*results)


def test_a_replaced_skip_connection():
    theirs, given = pyg.TransformerConv(3, 2), (torch.randn(5, 3), torch.randint(5, (2, 9)))
    theirs.lin_skip = torch.nn.Linear(3, 2)
    assert_close(accelerate(copy.deepcopy(theirs))(*given), theirs(*given))
