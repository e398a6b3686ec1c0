"""The layer inside PyG's and torch's own machinery."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer, GraphMaskExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import HeteroConv, Sequential, summary, to_hetero
from torch_geometric.transforms import ToUndirected

from pyg_mer import MERGCN, PreparedGraph, SERWConv, SERWTransform, serw_norm
from tests.graphs import random_graph
from tests.serw.oracle import bipartite_matrices, layer_output, walk_matrices


@pytest.fixture
def index():
    return random_graph("loops")[0]


@pytest.fixture
def x():
    return torch.randn(12, 4)


def test_a_batch_equals_its_graphs_and_node_order_does_not_matter(x, index):
    conv = SERWConv(4, 2, heads=4)
    graphs = [Data(x, index), Data(x + 1, random_graph("undirected")[0])]
    batch = Batch.from_data_list(graphs)
    expected = torch.cat([conv(data.x, data.edge_index) for data in graphs])
    order = torch.randperm(24)
    assert_close(conv(batch.x[order], order.argsort()[batch.edge_index]), expected[order])


def test_sequential(x, index):
    first, second = SERWConv(4, 2, heads=3), SERWConv(6, 2)
    call = "x, edge_index, edge_weight, edge_serw -> x"
    model = Sequential(call.removesuffix(" -> x"), [(first, call), torch.nn.ReLU(), (second, call)])
    looped, edge_serw = serw_norm(index, heads=3)
    assert_close(model(x, looped, None, edge_serw), second(first(x, index).relu(), index))


class OneLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SERWConv(4, 2, heads=2, add_self_loops=False)

    def forward(self, x, edge_index, edge_serw):
        return self.conv(x, edge_index, edge_serw=edge_serw)


RELATIONS = [("a", "near", "a"), ("a", "far", "a"), ("a", "to", "b")]


def test_to_hetero(x, index):
    model = to_hetero(OneLayer(), (["a", "b"], RELATIONS))
    near, far, to = model.conv.values()
    assert not torch.equal(near.lin.weight, far.lin.weight)

    given = torch.rand(index.size(1), 2)
    inputs = {"a": x, "b": x + 1}, dict.fromkeys(RELATIONS, index)
    out = model(*inputs, {RELATIONS[2]: given})
    assert_close(out["a"], near(x, index) + far(x, index))
    assert_close(out["b"], to(x, index, edge_serw=given))


def test_to_hetero_on_the_model(x, index):
    model = to_hetero(MERGCN(4, 8, 2, 3, add_self_loops=False), (["a", "b"], RELATIONS))
    given = {RELATIONS[2]: torch.rand(index.size(1), 8)}
    out = model({"a": x, "b": x + 1}, dict.fromkeys(RELATIONS, index), edge_serw=given)
    for convs in model.convs:
        near, far, _ = convs.values()
        hidden = near(x, index) + far(x, index)
        x = torch.nn.functional.leaky_relu(hidden)
    assert_close(out["a"], hidden)


def two_types():
    data = HeteroData(user={"x": torch.randn(7, 5)}, item={"x": torch.randn(4, 6)})
    data["user", "buys", "item"].edge_index = torch.stack([torch.arange(7), torch.arange(7) % 4])
    data["user", "knows", "user"].edge_index = torch.randint(7, (2, 9))
    return ToUndirected()(data)


def test_two_node_types_under_heteroconv_equal_the_oracle():
    data = two_types()
    convs = {relation: SERWConv(-1, 2, heads=3) for relation in data.edge_types}
    out = HeteroConv(convs)(data.x_dict, data.edge_index_dict)
    expected = {"user": 0, "item": 0}
    for (source, _, target), index in zip(convs, data.edge_index_dict.values(), strict=True):
        sizes = data[source].num_nodes, data[target].num_nodes
        within = source == target
        matrices = (
            walk_matrices(index, None, 7, 3)
            if within
            else bipartite_matrices(index, None, *sizes, 3)
        )
        expected[target] += layer_output(convs[source, _, target], data[source].x, matrices).float()
    assert_close(out, expected)


def test_the_model_on_two_node_types_with_derived_or_stored_weights():
    data = two_types()
    model = to_hetero(MERGCN((-1, -1), 8, 2, 3, heads=2, residual=True), data.metadata())
    out, stored = model(data.x_dict, data.edge_index_dict), SERWTransform(2)(data)
    assert out["item"].shape == (4, 3)
    assert_close(model(stored.x_dict, stored.edge_index_dict, edge_serw=stored.edge_serw_dict), out)
    hidden = data.x_dict
    for convs in model.convs:
        named = {relation: convs["__".join(relation)] for relation in data.edge_types}
        expected = HeteroConv(named)(hidden, data.edge_index_dict)
        hidden = {kind: torch.nn.functional.leaky_relu(x) for kind, x in expected.items()}
    assert_close(out, expected)


@pytest.mark.parametrize("model", [lambda: SERWConv(4, 2), lambda: MERGCN(4, 8, 2, 3)])
@pytest.mark.parametrize("surplus", [-1, 1])
def test_a_mask_for_other_edges_is_refused(model, surplus, x, index):
    model, masked = model(), torch.randint(12, (2, index.size(1) + surplus))
    set_masks(model, torch.rand(masked.size(1)), masked)
    with pytest.raises(ValueError, match="edge mask has"):
        model(x, index)


def test_a_subclass_honours_an_edge_mask(x, index):
    class Own(SERWConv):
        pass

    conv = Own(4, 2)
    set_masks(conv, torch.zeros(index.size(1)), index, apply_sigmoid=False)
    masked = conv(x, index)
    clear_masks(conv)
    assert not torch.allclose(masked, conv(x, index))


def test_an_edge_mask_scales_the_callers_edges_and_not_the_added_loops(x, index):
    conv, mask = SERWConv(4, 2, heads=3), torch.rand(index.size(1))
    looped, edge_serw = serw_norm(index, heads=3)
    edge_serw[: len(mask)] *= mask[:, None]
    expected = conv(x, looped, edge_serw=edge_serw)
    set_masks(conv, mask, index, apply_sigmoid=False)
    assert_close(conv(x, index), expected)
    clear_masks(conv)
    assert not torch.allclose(conv(x, index), expected)


def test_explainer_finds_only_edges_that_reach_the_node(x):
    index = torch.tensor([[1, 2, 2, 5, 6], [0, 1, 2, 6, 5]])
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(
        MERGCN(4, 8, 2, 1), GNNExplainer(epochs=3), "model", config, edge_mask_type="object"
    )
    assert (explainer(x, index, index=0).edge_mask > 0).tolist() == [
        True,
        True,
        False,
        False,
        False,
    ]


def test_graph_mask_gates_each_of_the_callers_edges(x, index):
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    model, algorithm = MERGCN(4, 16, 2, 3), GraphMaskExplainer(2, epochs=1, log=False)
    explanation = Explainer(model, algorithm, "model", config, "attributes", "object")(x, index)
    assert explanation.edge_mask.shape == index.shape[1:]
    conv = SERWConv(4, 2, heads=3)
    expected = conv(x, index)

    def explain_message(self, out, x_i, x_j):
        return out

    conv.explain_message = explain_message.__get__(conv)
    conv.explain = True
    assert_close(conv(x, index), expected)


@pytest.mark.parametrize("stage", ["propagate", "message", "aggregate", "message_and_aggregate"])
def test_hooks_run_and_can_change_the_result(stage, x, index):
    conv, calls = SERWConv(4, 2, heads=3), []
    plain = conv(x, index)
    with getattr(conv, f"register_{stage}_forward_pre_hook")(lambda *_: calls.append(stage)):
        assert_close(conv(x, index), plain)
    with getattr(conv, f"register_{stage}_forward_hook")(lambda _, __, out: 2 * out):
        assert_close(conv(x, index), 2 * plain)
    assert calls == [stage]


def test_another_message_or_aggregation_is_honoured(x, index):
    class Negated(SERWConv):
        def message(self, x_j, edge_serw):
            return -super().message(x_j, edge_serw)

    plain, negated, mean = SERWConv(4, 2), Negated(4, 2), SERWConv(4, 2, aggr="mean")
    negated.lin = mean.lin = plain.lin
    degree = serw_norm(index, heads=1)[0][1].bincount()
    assert_close(negated(x, index), -plain(x, index))
    assert_close(mean(x, index), plain(x, index) / degree[:, None])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_half_precision(dtype, x, index, device):
    conv, x, index = SERWConv(4, 2, heads=3).to(device), x.to(device), index.to(device)
    exact = conv(x, index)
    with torch.autocast(device.type, dtype):
        out = conv(x, index)
    assert_close(out.float(), exact, atol=0.03, rtol=0.03)
    grads = (torch.autograd.grad(each.sum(), conv.lin.weight) for each in (out, exact))
    assert_close(*grads, atol=0.1, rtol=0.03)
    assert_close(conv.to(dtype)(x.to(dtype), index), exact.to(dtype), atol=0.03, rtol=0.03)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.usefixtures("fresh_compiler")
class TestCompile:
    @pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
    def test_full_graph_with_precomputed_weights(self, backend, device):
        model = MERGCN(4, 8, 2, 3, heads=2).to(device)
        compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=True)
        for nodes in (12, 15):
            x = torch.randn(nodes, 4, device=device)
            index, edge_serw = serw_norm(random_graph("directed", nodes, device=device)[0], heads=2)
            inputs = (edge_serw.requires_grad_(), *model.parameters())
            outputs = [run(x, index, edge_serw=edge_serw) for run in (compiled, model)]
            assert_close(*outputs)
            assert_close(*(torch.autograd.grad(out.sum(), inputs) for out in outputs))
        index[0, 0] = 99
        with pytest.raises(IndexError, match="node 99"):
            compiled(x, index, edge_serw=edge_serw)

    @pytest.mark.parametrize("form", ["prepared", "EdgeIndex"])
    def test_other_forms_with_dropout(self, form, x, index):
        conv = SERWConv(4, 2, heads=3, dropout=0.5)
        looped, edge_serw = serw_norm(index, heads=3)
        graph = (EdgeIndex(looped), None, edge_serw)
        graph = (PreparedGraph(index, heads=3),) if form == "prepared" else graph
        whole = form == "prepared" or torch.__version__ >= "2.9"  # 2.8 cannot trace an `EdgeIndex`.
        compiled = torch.compile(conv, fullgraph=whole, backend="aot_eager")
        assert not torch.allclose(compiled(x, *graph), compiled(x, *graph))
        conv.eval()
        assert_close(compiled(x, *graph), conv(x, index))

    def test_a_plain_graph_and_sparse_features_compile_in_parts(self, x, index):
        model = MERGCN(4, 8, 2, 3)
        compiled = torch.compile(model, backend="aot_eager")
        assert_close(compiled(x.to_sparse_csr(), index), model(x, index))


def test_summary_lists_the_layers():
    text = summary(MERGCN(4, 8, 2, 3), torch.randn(12, 4), random_graph("directed")[0])
    assert text.count("SERWConv") == 2
