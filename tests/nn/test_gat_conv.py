"""PyG's own layer is the oracle: it forms every message, and shares no kernel with ours."""

import copy
import pickle
import random

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce

from pyg_mer import GATConv, accelerate
from pyg_mer.compat import COMPILES_LAYERS
from tests.allocations import Largest
from tests.graphs import KINDS, random_graph

pytestmark = pytest.mark.usefixtures("kernel")
EXACT = {"atol": 1e-10, "rtol": 1e-10}


def twins(*sizes, device="cpu", dtype=torch.float64, **options):
    layers = []
    for kind in (GATConv, pyg.GATConv):
        torch.manual_seed(1)
        layers.append(kind(*sizes, **options).to(device, dtype))
        if layers[-1].bias is not None:
            torch.nn.init.normal_(layers[-1].bias)
    return layers


def randn(*shape, device="cpu"):
    return torch.randn(*shape, dtype=torch.float64).to(device).requires_grad_()


def check_agreement(layers, leaves, *arguments, **options):
    """Outputs, attention weights and every gradient."""
    results = []
    for conv in layers:
        torch.manual_seed(2)  # For lazy widths.
        out, (index, attention) = conv(*arguments, **options, return_attention_weights=True)
        loss, wanted = out.sin().sum() + attention.square().sum(), [*leaves, *conv.parameters()]
        wanted = [each for each in wanted if not torch.nn.parameter.is_lazy(each)]
        grads = torch.autograd.grad(loss, wanted, materialize_grads=True)
        results.append((out, index.long(), attention, grads))
    assert_close(*results, **EXACT)


@pytest.mark.parametrize("seed", range(60))
def test_random_options_give_pygs_values_and_gradients(seed, device):
    pick = random.Random(seed).choice
    sides, edge_dim = pick(["one", "one", "two", "sources"]), pick([None, 1, 3])
    flow = pick(["source_to_target"] * 2 + ["target_to_source"])
    targets = 12 if sides == "one" or flow != "source_to_target" else pick([7, 12, 15])
    fill_values = [
        0.5,
        torch.rand(edge_dim or 1),
        *["mean", "add", "max", "min", "mul"] * (targets <= 12),
    ]
    options = {
        "heads": pick([1, 2, 5]),
        "concat": pick([True, False]),
        "negative_slope": pick([0.2, 0, 1.5, -0.3]),
        "add_self_loops": pick([True, True, False]),
        "edge_dim": edge_dim,
        "fill_value": pick(fill_values),
        "bias": pick([True, False]),
        "residual": pick([True, False]),
        "flow": flow,
    }
    lazy = [-1, (-1, -1)] * (device.type in ("cpu", "cuda"))
    layers = twins(pick([4, (4, 4), *lazy]), pick([1, 3]), device=device, **options)
    index = random_graph(pick(KINDS), seed=seed)[0].to(device)
    index[1] %= targets
    leaves = [randn(12, 4, device=device), randn(targets, 4, device=device)]
    leaves.append(randn(index.size(1), *pick([[], [1]] if edge_dim == 1 else [[3]]), device=device))
    x = {"one": leaves[0], "two": tuple(leaves[:2]), "sources": (leaves[0], None)}[sides]
    size = (12, targets) if sides == "sources" else pick([None, (12, targets)])
    check_agreement(
        layers, leaves, x, index, pick([None, leaves[2], leaves[2], leaves[2].detach()]), size
    )


def as_matrix(layout, index, values, shape):
    if layout is None:
        return SparseTensor.from_edge_index(index.flip(0), values, shape)
    values = torch.ones(index.size(1), dtype=torch.float64) if values is None else values
    matrix = torch.sparse_coo_tensor(index.flip(0), values, shape + values.shape[1:])
    return matrix if layout == "repeats" else matrix.coalesce().to_sparse(layout=layout)


LAYOUTS = [
    "repeats",
    torch.sparse_coo,
    torch.sparse_csr,
    torch.sparse_csc,
    *[None] * WITH_TORCH_SPARSE,
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("targets", [12, 9])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_matrices_give_pygs_output_and_attention_in_its_form(layout, loops, targets, edge_dim):
    ours, theirs = twins(4, 2, heads=3, add_self_loops=loops, edge_dim=edge_dim)
    index = random_graph("loops")[0]
    index = index[:, index[1] < targets]
    x = randn(12, 4) if targets == 12 else (randn(12, 4), randn(targets, 4))
    values = torch.randn(index.size(1), 3, dtype=torch.float64) if edge_dim else None
    matrix = as_matrix(layout, index, values, (targets, 12))
    out, weights = ours(x, matrix, return_attention_weights=True)
    if layout in ("repeats", torch.sparse_csc) or (layout is None and loops and edge_dim):
        # PyG refuses these, so its answer on the same edges is the reference.
        listed = coalesce(index, values) if layout else (index, values)
        assert_close(out, theirs(x, *listed), **EXACT)
        return
    if layout is not None and edge_dim:  # PyG garbles the matrix of weights.
        assert_close(out, theirs(x, matrix), **EXACT)
        assert weights[0].shape == (targets, 12, 3)
        return
    expected = theirs(x, matrix, return_attention_weights=True)
    assert type(weights) is type(expected[1])
    if layout is None:
        assert_close((out, weights.coo()), (expected[0], expected[1].coo()), **EXACT)
    else:
        assert_close((out, weights), expected, **EXACT)


@pytest.mark.parametrize("loops", [False, True])
def test_other_kinds_of_index_and_sparse_features(loops):
    layers = twins(4, 2, heads=3, add_self_loops=loops, residual=True)
    x, index = randn(12, 4), random_graph("loops")[0]
    known = EdgeIndex(index, sparse_size=(12, 12)).sort_by("col")[0]
    outputs = [conv(x, known, return_attention_weights=True) for conv in layers]
    assert_close(*outputs, **EXACT)
    assert isinstance(outputs[0][1][0], EdgeIndex)
    for graph in index.int(), index.short():
        assert_close(layers[0](x, graph), layers[1](x, index), **EXACT)
    assert_close(layers[0](x.relu().to_sparse_csr(), index), layers[1](x.relu(), index), **EXACT)
    fewer = EdgeIndex(index % torch.tensor([[12], [5]]), sparse_size=(12, 5))
    assert_close(*(conv((x, None), fewer) for conv in layers), **EXACT)


@pytest.mark.parametrize(("heads", "channels"), [(8, 8), (2, 121), (67, 2), (1, 266)])
def test_wide_layers_on_several_threads(heads, channels, device):
    index = torch.randint(3000, (2, 9000), device=device)
    index = index[:, index[0] != index[1]]
    x, edge_attr = randn(3000, 4, device=device), randn(index.size(1), 3, device=device).detach()
    check_agreement(twins(4, channels, heads, edge_dim=3, device=device), [x], x, index, edge_attr)


def test_dropout_drops_the_attention_that_it_returns(device):
    ours, theirs = twins(4, 2, heads=3, dropout=0.6, device=device)
    x, index = randn(100, 4, device=device), torch.randint(100, (2, 5000), device=device)
    out, (edges, dropped) = ours(x, index, return_attention_weights=True)
    _, (_, full) = theirs.eval()(x, index, return_attention_weights=True)
    assert (dropped == 0).double().mean().item() == pytest.approx(0.6, abs=0.02)
    assert_close(dropped[dropped > 0], full[dropped > 0] / 0.4, **EXACT)
    sent = theirs.lin(x).view(100, 3, 2)
    expected = theirs.propagate(edges, x=(sent, sent), alpha=dropped, size=None).flatten(1)
    assert_close(out, expected + theirs.bias, **EXACT)
    assert_close(ours.eval()(x, index), theirs(x, index), **EXACT)


def test_double_backward(device):
    index = random_graph("loops", device=device)[0]
    x, edge_attr = randn(12, 4, device=device), randn(index.size(1), 3, device=device)
    results = []
    for conv in twins(4, 2, heads=3, edge_dim=3, device=device):
        wanted = [x, edge_attr, *conv.parameters()]
        grads = torch.autograd.grad(
            conv(x, index, edge_attr).sin().sum(), wanted, create_graph=True
        )
        results.append(torch.autograd.grad(sum(each.square().sum() for each in grads), wanted))
    assert_close(*results, **EXACT)


def test_nothing_has_a_value_for_every_edge_and_channel(monkeypatch):
    monkeypatch.setattr("pyg_mer.kernels.product._GATHERED_AT_ONCE", 500)  # as on a large graph
    index, edge_attr = torch.randint(12, (2, 200)), randn(200, 3)
    for conv in twins(4, 16, heads=2, edge_dim=-1, dropout=0.5):
        with Largest() as largest:
            conv(randn(12, 4), index, edge_attr).sum().backward()
        assert (largest.size < 200 * 16) == isinstance(conv, GATConv)


def test_never_stale_after_a_write():
    layers = twins(4, 2, heads=3, edge_dim=3)
    x, index = randn(12, 4), random_graph("loops")[0]
    edge_attr = torch.randn(index.size(1), 3, dtype=torch.float64)
    for written in (edge_attr, edge_attr, index):
        written.numpy()[0, 0] = (int(written[0, 0]) + 1) % 12
        check_agreement(layers, [x], x, index, edge_attr)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_half_precision(dtype, device):
    layers = twins(4, 2, heads=3, edge_dim=3, bias=False, device=device, dtype=torch.float32)
    index = random_graph("loops", device=device)[0]
    x, edge_attr = (torch.randn(*shape, device=device) for shape in [(12, 4), (index.size(1), 3)])
    with torch.autocast(device.type, dtype):
        outputs = [conv(x, index, edge_attr) for conv in layers]
    assert_close(*outputs, atol=0.03, rtol=0.03)
    grads = (
        torch.autograd.grad(y.sum(), conv.parameters())
        for y, conv in zip(outputs, layers, strict=True)
    )
    assert_close(*grads, atol=0.1, rtol=0.03)
    out = layers[0].to(dtype)(x.to(dtype), index, edge_attr.to(dtype))
    assert_close(out, outputs[1].to(dtype), atol=0.05, rtol=0.05)


@pytest.mark.parametrize(("backend", "fullgraph"), [("aot_eager", False), ("inductor", True)])
def test_compile(backend, fullgraph, device):
    torch.compiler.reset()
    ours, theirs = twins(4, 2, heads=3, edge_dim=3, device=device)
    fullgraph &= (
        COMPILES_LAYERS  # Before, it is PyG's code, whose removal of loops breaks the graph.
    )
    compiled = torch.compile(ours, backend=backend, fullgraph=fullgraph, dynamic=True)
    for nodes in (12, 15):
        index = random_graph("loops", nodes, seed=nodes, device=device)[0]
        x, edge_attr = randn(nodes, 4, device=device), randn(index.size(1), 3, device=device)
        check_agreement([compiled, theirs], [x, edge_attr], x, index, edge_attr)


def test_torch_func_and_forward_gradients():
    x, index = randn(5, 12, 4), random_graph("loops")[0]
    results = [
        (
            torch.vmap(conv, (0, None))(x, index),
            torch.func.jvp(lambda x, f=conv: f(x, index), (x[0],), (x[1],)),
        )
        for conv in twins(4, 2, heads=3)
    ]
    assert_close(*results, **EXACT)


@pytest.mark.parametrize("stage", ["propagate", "message", "aggregate", "edge_update"])
def test_hooks_can_change_the_result(stage):
    layers, x, index = twins(4, 2, heads=3), randn(12, 4), random_graph("loops")[0]
    plain = layers[0](x, index)
    for conv in layers:
        getattr(conv, f"register_{stage}_forward_hook")(lambda _, __, out: 2 * out)
    check_agreement(layers, [x], x, index)
    assert not torch.allclose(layers[0](x, index), plain)


def test_another_aggregation_or_message_is_honoured():
    class Negated(GATConv):
        def message(self, x_j, alpha):
            return -super().message(x_j, alpha)

    class Doubled(GATConv):
        def propagate(self, *arguments, **options):
            return 2 * super().propagate(*arguments, **options)

    x, index = randn(12, 4), random_graph("loops")[0]
    check_agreement(twins(4, 2, aggr="max"), [x], x, index)
    plain = GATConv(4, 2).double()
    for kind, factor in (Negated, -1), (Doubled, 2):
        conv = kind(4, 2).double()
        conv.load_state_dict(plain.state_dict())
        assert_close(conv(x, index), factor * plain(x, index))


@pytest.mark.parametrize("algorithm", [AttentionExplainer, lambda: GNNExplainer(epochs=3)])
def test_explainers_find_what_they_find_in_pygs_layer(algorithm):
    x, index, theirs = torch.randn(12, 4), random_graph("loops")[0], pyg.GAT(4, 6, 2, 3, heads=2)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    masks = []
    ours = copy.deepcopy(theirs)
    ours.convs[1] = GATConv(6, 3, heads=2, concat=False)
    ours.load_state_dict(theirs.state_dict())
    for model in accelerate(ours), theirs:
        torch.manual_seed(0)
        explainer = Explainer(model, algorithm(), "model", config, edge_mask_type="object")
        masks.append(explainer(x, index).edge_mask)
    assert_close(*masks)
    assert masks[0].any()


def test_state_copies_and_pickles():
    (ours, theirs), x = twins(4, 2, heads=3, edge_dim=3, residual=True), randn(12, 4)
    index = random_graph("loops")[0]
    arguments = x, index, randn(index.size(1), 3)
    assert repr(ours) == repr(theirs) and isinstance(ours, pyg.GATConv)
    assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)

    for same in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert_close(same(*arguments), theirs(*arguments), **EXACT)


PATH = torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((PATH + 1,), IndexError, "node 3, but there are 3"),
        ((PATH - 1,), IndexError, "node -1"),
        ((PATH.float(),), TypeError, "int64 or int32"),
        ((PATH.tolist(),), TypeError, "'edge_index' must be a tensor"),
        ((PATH, torch.ones(3, 2)), ValueError, "'edge_index' has 2 edges"),
        ((PATH, torch.ones(2, 5)), ValueError, "5 features but the layer takes 2"),
        ((PATH, torch.ones(2, 2).double()), TypeError, "'edge_attr' is torch.float64"),
        ((PATH, None, (3, 4)), ValueError, "'size'"),
        ((torch.eye(2).to_sparse(),), ValueError, "'edge_index' has shape"),
        ((torch.eye(3).to_sparse(), torch.ones(3, 2)), ValueError, "add_self_loops=False"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        GATConv(4, 2, edge_dim=2)(torch.randn(3, 4), *arguments)


def test_a_hook_on_the_edge_projection_and_features_of_no_edges():
    layers, x = twins(4, 2, heads=3, edge_dim=3, add_self_loops=False), randn(12, 4)
    assert_close(*(conv(x, PATH[:, :0], torch.empty(0)) for conv in layers), **EXACT)
    for conv in layers:
        conv.lin_edge.register_forward_hook(lambda _, __, out: out.tanh())
    index = random_graph("loops")[0]
    check_agreement(layers, [x], x, index, randn(index.size(1), 3))
