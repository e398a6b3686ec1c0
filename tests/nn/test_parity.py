"""PyG's own layers are the oracle: they form every message, and share no kernel with ours."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from pyg_mer import SERWConv, accelerate, compat, nn, restore, use_kernel
from tests.nn.table import NODES, TABLE, WIDTH, Case

pytestmark = pytest.mark.filterwarnings("ignore:Converting sparse tensor")
EXACT = {"atol": 1e-10, "rtol": 1e-10}
each_layer = pytest.mark.parametrize("name", TABLE)
# A plain list on one set of nodes, with widths that are known, as all of torch's tools take it.
USUAL = {"form": "list", "two_sets": False, "in_channels": WIDTH, "cached": False, "dropout": 0}
USUAL["alpha"] = 0.2


@pytest.fixture
def fallbacks(monkeypatch):
    """Grows each time that one of our layers runs PyG's `propagate`."""
    calls, propagate = [], compat.Rerouted.propagate

    def counted(layer, *arguments, **named):
        calls.append(layer)
        return propagate(layer, *arguments, **named)

    counted.__module__ = propagate.__module__
    monkeypatch.setattr(compat.Rerouted, "propagate", counted)
    return calls


def test_the_table_has_every_layer():
    assert sorted(TABLE) == sorted(nn.__all__)


@each_layer
def test_random_options_give_pygs_values_and_gradients(name, device, kernel, fallbacks):
    compared = 0
    for seed in range(60):
        torch.manual_seed(seed)
        case = Case(name, seed, device)
        try:
            expected = [case.results(case.theirs) for _ in range(2)]
        except (RuntimeError, AssertionError, NotImplementedError, ValueError, TypeError):
            continue  # PyG refuses some options for some formats.
        fallbacks.clear()
        found = [case.results(case.ours) for _ in range(2)]
        note = f"seed {seed}, {case.form}, {case.options}"
        assert_close(found, expected, **EXACT, msg=lambda text, note=note: f"{note}: {text}")
        if case.options.get("flow") != "target_to_source" and device.type == "cpu":
            assert not fallbacks or (name == "ChebConv" and case.form != "list"), note
        compared += 1
    assert compared >= 25


@each_layer
def test_second_derivatives_and_vectorised_gradients(name):
    for seed in range(4):
        case, results = Case(name, seed, **USUAL), []
        for layer in case.ours, case.theirs:

            def loss(x, case=case, layer=layer):
                return case.call(layer, x).sin().sum()

            results.append(torch.autograd.functional.hessian(loss, case.x, vectorize=True))
        assert_close(*results, **EXACT)


def compiles_whole(case, layer):
    torch.compiler.reset()
    try:
        case.call(torch.compile(layer, fullgraph=True, backend="eager"))
    except torch._dynamo.exc.TorchDynamoException:
        return False
    return True


@each_layer
@pytest.mark.parametrize("seed", range(2))
def test_compile(name, seed):
    case = Case(name, seed, **USUAL)
    fullgraph = compiles_whole(case, case.theirs)
    torch.compiler.reset()
    compiled = torch.compile(case.ours, fullgraph=fullgraph, backend="aot_eager")
    assert_close(case.results(compiled), case.results(case.theirs), **EXACT)


@pytest.mark.parametrize("name", sorted(TABLE.keys() - {"MFConv"}))  # PyG's fails under autocast.
def test_autocast(name, device):
    for seed in range(6):
        case = Case(name, seed, device, torch.float32, **USUAL, aggr="add")
        with torch.autocast(device.type, torch.bfloat16):
            found, expected = case.call(case.ours), case.call(case.theirs)
        assert_close(found, expected, atol=0.03 * float(expected.detach().abs().max()), rtol=0)


@each_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_under_another_kernel_with_our_own_dropout(name, reentrant):
    case = Case(name, 0, **USUAL | {"dropout": 0.5})
    layer, results = accelerate(case.ours), []
    for checkpointed in False, True:
        torch.manual_seed(0)
        x = case.x.detach().requires_grad_()
        with use_kernel("torch"):
            if checkpointed:
                out = checkpoint(
                    lambda x: case.call(layer, x) + x.sum(), x, use_reentrant=reentrant
                )
            else:
                out = case.call(layer, x) + x.sum()
        out.sin().sum().backward()
        results.append((out, x.grad))
    assert_close(*results, **EXACT)


@pytest.mark.parametrize("name", sorted(TABLE.keys() - {"RGCNConv", "ChebConv"}))
@pytest.mark.parametrize("explained_before", [False, True])
def test_an_explainers_mask(name, explained_before):
    case = Case(name, 1, **USUAL)
    mask = case.leaf(case.graph.size(1))
    if explained_before:
        set_masks(restore(case.ours), mask, case.graph)
        clear_masks(case.ours)
        accelerate(case.ours)
    plain = case.results(case.ours)
    for layer in case.ours, case.theirs:
        set_masks(layer, mask, case.graph)
    masked = case.results(case.ours)
    assert_close(masked, case.results(case.theirs), **EXACT)
    assert not torch.allclose(masked[0], plain[0])
    clear_masks(case.ours)
    assert_close(case.results(case.ours), plain, **EXACT)


class Stack(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.conv, self.name, self.key = case.theirs, case.name, next(iter(case.named), None)

    def forward(self, x, edge_index, edge_data):
        graph = [edge_index] * (1 + (self.name == "SignedConv"))
        named = {self.key: edge_data} if self.key else {}
        return self.conv(*[x] * (1 + (self.name == "GCN2Conv")), *graph, **named).tanh()


@each_layer
@pytest.mark.filterwarnings("ignore:.*will be duplicated")
def test_to_hetero_with_many_relations(name, fallbacks):
    case = Case(name, 2, **USUAL, add_self_loops=name == "ClusterGCNConv", flow="source_to_target")
    kinds = "ab" if TABLE[name].pairs else "a"
    relations = [(kinds[i % len(kinds)], f"r{i}", kinds[i // 2 % len(kinds)]) for i in range(6)]
    theirs = pyg.to_hetero(Stack(case), (list(kinds), relations))
    ours = accelerate(copy.deepcopy(theirs))
    x = {kind: case.leaf(NODES, WIDTH) for kind in kinds}
    graphs = {each: (case.graph + shift) % NODES for shift, each in enumerate(relations)}
    data = dict.fromkeys(relations, next(iter(case.named.values()), None))

    def call(model):
        return torch.cat(list(model(x, graphs, data).values()))

    assert_close(case.results(ours, call), case.results(theirs, call), **EXACT)
    assert not fallbacks


@each_layer
def test_a_layer_made_by_name_is_pygs_in_all_but_speed(name, fallbacks):
    case = Case(name, 3, **USUAL, flow="source_to_target")
    ours = getattr(nn, name)(**copy.deepcopy(case.options)).double()
    ours.load_state_dict(case.theirs.state_dict())
    assert repr(ours) == repr(case.theirs) and isinstance(ours, type(case.theirs))
    for same in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(case.ours)):
        assert_close(case.call(same), case.call(case.theirs), **EXACT)
    assert not fallbacks
    for layer in ours, case.ours:
        assert b"pyg_mer" not in pickle.dumps(restore(layer))
        assert_close(case.call(layer), case.call(case.theirs), atol=0, rtol=0)


@each_layer
@pytest.mark.parametrize("path", ["message", "aggregate", "propagate", "aggr_module.forward"])
def test_a_patch_on_the_instance_is_honoured(name, path):
    case, (owner, _, method) = Case(name, 4, **USUAL), path.rpartition(".")
    plain = case.call(case.theirs)
    for layer in case.ours, case.theirs:
        original = getattr(layer.get_submodule(owner), method)
        setattr(layer.get_submodule(owner), method, lambda *a, f=original, **k: 2 * f(*a, **k))
    assert_close(case.results(case.ours), case.results(case.theirs), **EXACT)
    assert not torch.allclose(case.call(case.ours), plain)


@each_layer
def test_hooks_on_the_linear_maps_are_honoured(name):
    for seed in range(6):
        case = Case(name, seed, **USUAL)
        for layer in case.ours, case.theirs:
            for module in layer.modules():
                if isinstance(module, pyg.Linear):
                    module.register_forward_hook(lambda _, __, out: out.cumsum(0).tanh())
        assert_close(case.results(case.ours), case.results(case.theirs), **EXACT)


class OwnSimple(nn.SimpleConv): ...


class OwnGINE(nn.GINEConv): ...


class OwnCheb(nn.ChebConv): ...


class OwnSAGE(nn.SAGEConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + 0 * self.propagate(edge_index, x=(x, x)).sum()


@pytest.mark.parametrize("kind", [OwnSimple, OwnGINE, OwnCheb, OwnSAGE])
def test_a_subclass_stays_fast_until_a_hook_needs_its_messages(kind, monkeypatch):
    case = Case(kind.__base__.__name__, 1, **USUAL, flow="source_to_target")
    layer, messages = kind(**copy.deepcopy(case.options)).double(), []
    layer.load_state_dict(case.theirs.state_dict())
    with monkeypatch.context() as patch:
        patch.delattr(pyg.MessagePassing, "_index_select")
        patch.delattr(pyg.Aggregation, "reduce")
        out = case.call(layer)
    assert_close(out, case.call(case.theirs), **EXACT)
    layer.register_message_forward_hook(lambda *given: messages.append(given))
    assert_close(case.call(layer), out, **EXACT)
    assert messages


@pytest.mark.parametrize("layer", [pyg.SimpleConv(), pyg.SAGEConv(4, 2, root_weight=False)])
def test_a_matrix_with_fewer_targets_than_one_set_of_features(layer):
    given = torch.randn(9, 4), (torch.rand(3, 9) < 0.5).float().to_sparse_csr()
    assert_close(accelerate(copy.deepcopy(layer))(*given), layer(*given))


@pytest.mark.parametrize("name", ["GCNConv", "GraphConv", "SERWConv"])
def test_a_call_in_inference_mode_leaves_no_path_to_the_weights(name):
    layer = (SERWConv if name == "SERWConv" else getattr(nn, name))(4, 2)
    given, weight = (torch.randn(9, 4), torch.randint(9, (2, 30))), torch.rand(30).requires_grad_()
    with torch.inference_mode():
        layer(*given, weight)
    for _ in range(2):
        layer(*given, weight.detach()).sum().backward()
    assert weight.grad is None


def test_appnps_own_dropout_has_pygs_mean_and_spread():
    given, moments = (torch.rand(6, 1), torch.randint(6, (2, 60))), []
    for layer in nn.APPNP(3, 0.1, dropout=0.4), pyg.APPNP(3, 0.1, dropout=0.4):
        moments.append(torch.std_mean(torch.stack([layer(*given).sum() for _ in range(1500)])))
    assert_close(*moments, atol=0, rtol=0.1)
