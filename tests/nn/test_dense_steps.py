"""Dropout and linear maps inside an accelerated model, and nowhere else."""

import contextlib
import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_mer import MERGCN, accelerate, compat, restore
from pyg_mer.linalg import dense
from pyg_mer.nn.dense_steps import DenseSteps
from tests.allocations import Largest

NODES = 300
INDEX = torch.randint(NODES, (2, 900), generator=torch.Generator().manual_seed(0))


class Model(torch.nn.Module):
    """It runs any function as its `forward`."""

    def __init__(self, step=None, width=64):
        super().__init__()
        self.conv, self.lin, self.step = pyg.GCNConv(width, 64), torch.nn.Linear(width, 64), step

    def forward(self, x):
        return self.step(self, x)


def drop(_, x):
    return F.dropout(x, 0.75)


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def words():
    return torch.rand(NODES, 500) * (torch.rand(NODES, 500) < 0.05)


@pytest.mark.parametrize(
    "step",
    [drop, lambda _, x: torch.nn.Dropout(0.75)(x), lambda _, x: F.dropout(1 * x, 0.75, True, True)],
)
def test_dropout_keeps_its_distribution_and_follows_the_seed(step):
    model, x = accelerate(Model(step)), torch.ones(NODES, 64, requires_grad=True)
    out, torchs = seeded(model, x), seeded(step, None, x)
    assert out.unique().tolist() == [0, 4] and out.mean().item() == pytest.approx(1, abs=0.05)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert not torch.equal(out, torchs) and not torch.equal(out, model(x))
    with torch.no_grad():
        assert torch.equal(out, seeded(model, x))
    assert torch.equal(seeded(accelerate(model, fast_dropout=False), x), torchs)
    assert torch.equal(seeded(restore(accelerate(model)), x), torchs)


def test_linear_maps_take_the_kernel_with_torchs_results(monkeypatch):
    calls, forward = [], dense._Linear.forward
    monkeypatch.setattr(dense, "AVX512_GOES_UNUSED", True)
    monkeypatch.setattr(dense, "FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr("pyg_mer.nn.dense_steps.FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(dense._Linear, "forward", lambda *a: calls.append(1) or forward(*a))
    plain = Model(lambda self, x: F.linear(self.lin(x).relu_(), weight=self.lin.weight))
    for x in torch.randn(NODES, 64), torch.randn(3, NODES, 64):
        results = []
        for model in accelerate(copy.deepcopy(plain)), plain:
            out = model(x)
            results.append((out, torch.autograd.grad(out.square().mean(), model.lin.parameters())))
        assert_close(*results)
    assert len(calls) == 4


def into_gcn(self, x):
    return self.conv(x, INDEX)


def with_a_token(self, x):
    x[:30] = self.lin.weight[0]
    return checkpoint(into_gcn, self, x, use_reentrant=True)


@pytest.mark.parametrize(
    "use",
    [
        into_gcn,
        lambda self, x: self.lin(F.dropout(x, 0.5, training=False)),
        lambda self, x: self.lin(x[:, : x.size(1)]),
        lambda self, x: self.lin(torch.cat([x, x])),
        lambda self, x: [x.add_(1), self.lin(x)][1],
        lambda self, x: self.lin(torch.from_numpy(x.numpy())),
        lambda self, x: self.lin(pickle.loads(pickle.dumps(x))),
        lambda self, x: checkpoint(
            lambda x: into_gcn(self, x) + self.lin(x), x, use_reentrant=False
        ),
        lambda self, x: checkpoint(into_gcn, self, x, use_reentrant=False) + x.sum(),
        lambda self, x: checkpoint(into_gcn, self, x.requires_grad_(), use_reentrant=True),
        lambda self, x: self.lin(torch.nn.Parameter(x)),
        with_a_token,
        lambda self, x: self.lin(torch.compile(lambda x: x.sin(), backend="eager")(x)),
    ],
)
def test_a_dropped_bag_of_words_is_the_dense_tensor_for_any_use(use):
    x, model = words(), accelerate(Model(drop, 500))
    dropped = seeded(model, x) + 0
    assert type(dropped) is torch.Tensor
    assert torch.equal(dropped, 4 * x * (dropped != 0))
    assert (dropped != 0).sum() / (x != 0).sum() == pytest.approx(0.25, abs=0.03)
    model.step = lambda self, x: use(self, drop(self, x))
    results = []
    for run in lambda: seeded(model, x), lambda: use(restore(model), dropped):
        model.zero_grad()
        out = run()
        out.square().mean().backward()
        results.append((out, [each.grad for each in model.parameters()]))
    assert_close(*results)


def test_a_seed_draws_one_mask_whether_or_not_zeros_are_skipped(kernel):
    model, x = accelerate(Model(lambda _, x: drop(_, drop(_, x)), 500)), words()
    assert torch.equal(seeded(model, x), seeded(model, x.clone().requires_grad_()))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_hooks_on_linear_maps_see_a_dense_bag_of_words(name):
    model, seen = Model(lambda self, x: self.conv(drop(self, x), INDEX), 500), set()
    model.conv = getattr(pyg, name)(500, 4)
    for lin in (each for each in model.conv.children() if isinstance(each, pyg.Linear)):
        lin.register_forward_pre_hook(lambda _, given: seen.add(given[0].layout))
    accelerate(model)(words())
    assert seen == {torch.strided}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_transformer_keeps_its_fast_path():
    model = Model(lambda self, x: self.lin(x, src_key_padding_mask=x[..., 0] == 0))
    model.lin = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(8, 2, batch_first=True), 2
    )
    x = torch.randn(3, 5, 8) * (torch.arange(5) < 3)[:, None]
    with torch.no_grad():
        expected = model.eval()(x)
        assert_close(accelerate(model)(x), expected)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_a_bag_of_words_costs_only_its_non_zeros(name):
    model = Model(lambda self, x: self.conv(x := drop(self, x), INDEX) + self.lin(x), 500)
    model.conv, x = getattr(pyg, name)(500, 64), words()
    with Largest() as largest:
        accelerate(model)(x).sum().backward()
    assert largest.size < x.numel() / 4


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("part", ["all of it", "a block"])
def test_checkpointing_draws_the_same_dropout_twice(reentrant, part):
    def block(self, x):
        return F.dropout(self.lin(x), 0.5)

    def checkpointed(self, x):
        return checkpoint(block, self, x, use_reentrant=reentrant)

    model = accelerate(Model(checkpointed if part == "a block" else block))
    x = torch.randn(2 * NODES, 64, requires_grad=True)
    out = model(x) if part == "a block" else checkpoint(model, x, use_reentrant=reentrant)
    out.sum().backward()
    assert_close(x.grad, 2.0 * (out != 0) @ model.lin.weight)


def test_checkpointing_mergcn_on_computed_words():
    model, x, results = MERGCN(500, 8, 1, input_dropout=0.5), words().requires_grad_(), []
    for run in lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=True):
        out = seeded(run, lambda x: model(2 * x, INDEX), x)
        out.square().sum().backward()
        results.append((out, x.grad))
        x.grad = None
    assert_close(*results)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_nothing_changes_outside_the_call(error):
    x = torch.ones(NODES, 64)
    torchs, inner = seeded(drop, None, x), accelerate(Model(drop))

    def step(self, x):
        with ThreadPoolExecutor(1) as pool:
            assert torch.equal(pool.submit(seeded, drop, None, x).result(), torchs)
        assert torch.equal(seeded(inner, x), seeded(drop, None, x))
        assert not torch.equal(seeded(drop, None, x), torchs)
        raise error

    model = accelerate(Model(step))
    with contextlib.suppress(error):
        model(x)
        pytest.fail("The step raises.")
    assert compat.find_mode(DenseSteps) is None
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_a_kept_traceback_of_an_interrupt_changes_nothing():
    """An interactive session keeps the last one, and with it the frames of the call."""
    x = torch.ones(NODES, 64)
    torchs = seeded(drop, None, x)

    def step(self, x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        accelerate(Model(step))(x)
    assert torch.equal(seeded(drop, None, x), torchs)
    assert not torch.equal(seeded(accelerate(Model(drop)), x), torchs)
    assert compat.find_mode(DenseSteps) is None
    assert kept.traceback


def test_a_call_frees_its_input_and_output_without_the_garbage_collector():
    model, x = accelerate(Model(drop)), torch.ones(NODES, 64)
    model(x)  # Compiling leaves cycles of its own.
    gc.disable()
    try:
        tensors = weakref.ref(x), weakref.ref(model(x))
        del x
        assert [each() for each in tensors] == [None, None]
    finally:
        gc.enable()


def test_a_hook_that_replaces_the_arguments_leaves_dropout_fast():
    model, x = accelerate(Model(drop)), torch.ones(NODES, 64)
    expected = seeded(model, x)
    model.register_forward_pre_hook(lambda _, arguments: (*arguments,))
    assert torch.equal(seeded(model, x), expected)


def test_copies_stay_fast_and_a_part_can_be_called_alone():
    model, x = accelerate(pyg.GAE(Model(drop))), torch.ones(NODES, 64)
    expected = seeded(model.encode, x)
    assert not torch.equal(expected, seeded(drop, None, x))
    for same in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(seeded(same, x), expected)
        assert b"pyg_mer" not in pickle.dumps(restore(same))


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE, pyg.GAT, pyg.GIN])
def test_stock_models_compile_to_one_graph(kind):
    torch.compiler.reset()
    model, x = kind(64, 8, 2, 4), torch.randn(NODES, 64)
    expected = model(x, INDEX)
    # On older releases PyG's own removal of loops breaks the graph.
    whole = compat.COMPILES_LAYERS or kind in (pyg.GraphSAGE, pyg.GIN)
    compiled = torch.compile(accelerate(model), fullgraph=whole, backend="eager")
    assert_close(compiled(x, INDEX), expected)
    model.convs[0] = torch.compile(model.convs[0], backend="eager")
    assert_close(model(x, INDEX), expected)
