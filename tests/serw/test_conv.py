import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GATConv

from pyg_mer import PreparedGraph, SERWConv, serw_norm
from tests.allocations import Largest
from tests.graphs import FORMATS, KINDS, as_stored, dense_adjacency, in_format, random_graph
from tests.serw.oracle import VARIANTS, bipartite_matrices, layer_output, walk_matrices

pytestmark = pytest.mark.usefixtures("kernel")


def layer(device="cpu", **options):
    conv = SERWConv(4, 2, **{"heads": 3, **options}).to(device, torch.float64)
    if conv.bias is not None:
        torch.nn.init.normal_(conv.bias)
    return conv


def features(*shape, device="cpu"):
    return torch.randn(*shape, 4, dtype=torch.float64, device=device)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concat": False, "residual": True},
        {"add_self_loops": False, "bias": False},
        {"hops": 3},
    ],
)
def test_output_equals_the_dense_oracle(kind, variant, options, device):
    index, weight = random_graph(kind, device=device)
    conv, x = layer(device, variant=variant, **options), features(12, device=device)
    matrices = walk_matrices(index, weight, 12, 3, variant, conv.self_loops)
    assert_close(conv(x, index, weight).cpu(), layer_output(conv, x, matrices))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_output(name, device):
    index, weight = random_graph("duplicated", device=device)
    conv, x = layer(device), features(12, device=device)
    for given in (weight, None):
        expected = conv(x, *as_stored(name, index, given))
        assert_close(conv(x, *in_format(name, index, given, 12)), expected)

    expected = conv(x, index, weight)
    graph, beside = in_format(name, *serw_norm(index, weight, 12, heads=5), 12)
    assert_close(conv(x, graph, edge_serw=beside), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("given", ["edge_weight", "edge_serw"])
def test_fused_and_message_paths_agree_in_values_and_gradients(kind, flow, given, device):
    index, weight = random_graph(kind, device=device)
    if given == "edge_serw":
        index = serw_norm(index, num_nodes=12, heads=1)[0] if kind == "loops" else index
        weight = torch.randn(index.size(1), 4, dtype=torch.float64, device=device)
    conv = layer(device, dropout=0.4, feature_dropout=0.2, flow=flow)
    inputs = (features(2, 12, device=device).requires_grad_(), weight.requires_grad_())
    results = []
    for conv.fuse in (True, False):
        torch.manual_seed(1)
        out = conv(inputs[0], index, **{given: weight})
        results.append((out, torch.autograd.grad(out.sin().sum(), (*inputs, conv.lin.weight))))
    assert_close(*results)


def test_the_default_path_holds_no_messages_even_with_dropout(monkeypatch):
    monkeypatch.setattr("pyg_mer.kernels.product._GATHERED_AT_ONCE", 500)  # as on a large graph
    conv, index = SERWConv(4, 16, heads=2, dropout=0.5), torch.randint(12, (2, 100))
    for conv.fuse in (True, False):
        with Largest() as largest:
            conv(torch.randn(12, 4), index).sum().backward()
        assert (largest.size < 100 * 2 * 16) == conv.fuse


def test_double_backward(device):
    index, weight = random_graph("directed", device=device)
    conv = layer(device)
    inputs = (features(12, device=device).requires_grad_(), weight.requires_grad_())
    assert torch.autograd.gradgradcheck(
        lambda x, weight: conv(x, index, weight), inputs, fast_mode=True, nondet_tol=1e-12
    )


@pytest.mark.parametrize(
    "name", [name for name in FORMATS if name in ("coo", "csr", "SparseTensor")]
)
def test_gradients_reach_the_values_of_a_sparse_matrix(name):
    index, weight = random_graph("directed")
    conv, x = layer(), features(12)
    weight.requires_grad_()
    outputs = conv(x, *in_format(name, index, weight, 12)), conv(x, index, weight)
    assert_close(*(torch.autograd.grad(out.square().sum(), weight) for out in outputs))


def test_the_other_flow_reverses_the_edges():
    index, weight = random_graph("directed")
    conv, x = layer(flow="target_to_source"), features(12)
    expected = layer_output(conv, x, walk_matrices(index.flip(0), weight, 12, 3))
    assert_close(conv(x, index, weight), expected)


def test_leading_dimensions_are_kept():
    index, _ = random_graph("directed")
    conv, x = layer(residual=True), features(2, 5, 12)
    assert_close(conv(x, index), layer_output(conv, x, walk_matrices(index, None, 12, 3)))


def test_given_weights_are_sliced_and_get_no_loops():
    index, _ = random_graph("directed")
    conv, x, edge_serw = layer(heads=1), features(12), torch.randn(index.size(1), 3).double()
    expected = layer_output(conv, x, dense_adjacency(index, edge_serw[:, :1], 12))
    assert_close(conv(x, index, edge_serw=edge_serw), expected)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features_and_lazy_width(layout, device):
    index, _ = random_graph("directed", device=device)
    conv, x = (
        SERWConv(-1, 2, heads=3, residual=True).to(device),
        torch.randn(12, 5).relu().to(device),
    )
    outputs = conv(x.to_sparse(layout=layout), index), conv(x, index)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(out.square().sum(), conv.parameters()) for out in outputs))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("fuse", [True, False])
def test_a_bipartite_graph_with_given_weights(flow, fuse):
    index, edge_serw = torch.tensor([[0, 4, 4], [1, 1, 0]]), torch.rand(3, 2)
    source, target = torch.randn(5, 4), torch.randn(2, 3)
    conv = SERWConv((4, 3), 1, heads=2, residual=True, flow=flow)
    conv.fuse = fuse
    spread = torch.zeros(2, 2).index_add(0, index[1], edge_serw * conv.lin(source)[index[0]])
    order = 1 if flow == "source_to_target" else -1
    index = index if order == 1 else index.flip(0)
    out = conv((source, target)[::order], index, edge_serw=edge_serw)
    assert_close(out, spread + conv.res(target))
    assert_close(conv((source, None)[::order], index, None, edge_serw, (5, 2)[::order]), spread)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("targets", [5, 9])
def test_walks_alternate_between_two_sets_of_nodes(variant, flow, targets, device):
    index = torch.stack([torch.randint(8, (20,)), torch.randint(targets - 1, (20,))]).to(device)
    weight = torch.rand(20, dtype=torch.float64, device=device)
    conv, pair = layer(device, variant=variant, flow=flow), (9, targets)
    x = [features(size, device=device) for size in pair]
    expected = layer_output(conv, x[0], bipartite_matrices(index, weight, *pair, 3, variant))
    if flow == "target_to_source":
        index, x, pair = index.flip(0), x[::-1], pair[::-1]
    options = {"heads": 3, "variant": variant, "flow": flow}
    same, edge_serw = serw_norm(index, weight, pair, **options)
    assert torch.equal(same, index)
    prepared = PreparedGraph(index, weight, pair, **options)
    for graph in (index, weight), (index, None, edge_serw), (prepared,):
        assert_close(conv(x, *graph).cpu(), expected)


def test_gradients_reach_the_weights_of_a_bipartite_matrix():
    conv, x = layer(), (features(3), features(2))
    index, weight = torch.tensor([[0, 0, 1, 1], [0, 2, 1, 2]]), torch.rand(4, dtype=torch.float64)
    matrix = torch.sparse_coo_tensor(index, weight, (2, 3))
    assert_close(conv(x, matrix), conv(x, index.flip(0), weight))
    assert_close(conv(x, PreparedGraph(matrix, heads=3)), conv(x, matrix))
    assert torch.autograd.gradcheck(lambda w: conv(x, index.flip(0), w), weight.requires_grad_())


def test_dropout_drops_weights_without_bias_and_only_in_training(device):
    index = torch.randint(100, (2, 5000), device=device)
    conv, x = layer(device, dropout=0.6), features(100, device=device)
    _, (_, dropped) = conv(x, index, return_attention_weights=True)
    _, (edges, full) = conv.eval()(x, index, return_attention_weights=True)
    assert_close((edges, full), serw_norm(index, heads=3, dtype=torch.float64))
    assert (dropped == 0).double().mean().item() == pytest.approx(0.6, abs=0.02)
    assert_close(dropped[dropped > 0], full[dropped > 0] / 0.4)


def test_parameters_are_laid_out_as_in_gatconv():
    ours, theirs = (kind(4, 2, heads=3, residual=True).state_dict() for kind in (SERWConv, GATConv))
    assert {name: value.shape for name, value in ours.items()} == {
        name: value.shape for name, value in theirs.items() if not name.startswith("att")
    }
    assert repr(layer()) == "SERWConv(4, 2, heads=3)"


def test_a_graph_without_nodes():
    assert layer()(features(0), torch.empty(2, 0, dtype=torch.long)).shape == (0, 6)


PATH = torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((PATH + 1,), IndexError, "node 3, but there are 3"),
        ((PATH - 1, None, torch.ones(2, 3)), IndexError, "node -1"),
        ((PATH, torch.tensor([1.0, -1.0])), ValueError, "non-negative"),
        ((PATH, torch.tensor([1.0, torch.nan])), ValueError, "finite"),
        ((PATH, torch.ones(2, 3)), ValueError, "as 'edge_serw'"),
        ((PATH, None, torch.full((2, 3), torch.nan)), ValueError, "'edge_serw' holds NaN"),
        ((PATH, None, torch.full((2, 3), torch.inf, requires_grad=True)), ValueError, "infinite"),
        ((PATH, None, torch.ones(2)), ValueError, r"\[num_edges, heads\]"),
        ((PATH, None, torch.ones(2, 1)), ValueError, "1 heads, but 3"),
        ((PATH, None, torch.ones(5, 3)), ValueError, "5 rows but 'edge_index' has 2"),
        ((PATH, torch.ones(2, requires_grad=True), torch.ones(2, 3)), ValueError, "gradient"),
        ((PATH, None, None, (3, 4)), ValueError, "'size'"),
        ((torch.eye(3).to_sparse(), None, torch.ones(3, 3)), ValueError, "matrix's values"),
        ((torch.eye(2).to_sparse(),), ValueError, r"call for \[3, 3\]"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        layer()(features(3), *arguments)


@pytest.mark.parametrize(
    "options", [{"variant": "gcn"}, {"heads": 0}, {"dropout": 1.5}, {"hops": 0}, {"kernel": "c"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"'{next(iter(options))}'"):
        layer(**options)


def test_features_of_another_dtype_are_named():
    with pytest.raises(TypeError, match=r"'x' is torch.float32 but the layer is torch.float64"):
        layer()(torch.randn(3, 4), PATH)


@pytest.mark.parametrize("name", ["edge_dim", "negative_slope", "fill_value"])
def test_arguments_of_attention_point_to_gatconv(name):
    with pytest.raises(TypeError, match=f"'{name}'. pyg_mer.GATConv"):
        layer(**{name: 1})
