import math

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import coalesce, dropout_edge, sort_edge_index

from pyg_mer import MERGCN, PreparedGraph, SamplingCorrection, SERWConv, SERWTransform, serw_norm
from tests.graphs import dense_adjacency, random_graph
from tests.serw.oracle import VARIANTS, bipartite_matrices, mean_weights, walk_matrices


def graph(kind="undirected", seed=0, **attributes):
    index, weight = random_graph(kind, seed=seed)
    return Data(torch.randn(12, 4), index, edge_weight=weight.float(), **attributes)


def test_weights_are_stored_and_the_input_is_untouched(device):
    data = graph("loops").to(device)
    before = data.clone()
    out = SERWTransform(3, "sym")(data)
    expected = walk_matrices(data.edge_index, data.edge_weight, 12, 3, "sym")
    assert_close(dense_adjacency(out.edge_index, out.edge_serw, 12).float(), expected.float())
    assert_close(data.to_dict(), before.to_dict())


def test_weights_are_an_edge_attribute_when_nodes_and_edges_are_as_many():
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    data = SERWTransform(2, add_self_loops=False)(Data(torch.randn(3, 2), ring))
    assert data.is_edge_attr("edge_serw")
    assert not data.is_node_attr("edge_serw")
    with pytest.raises(ValueError, match="name with 'edge'"):
        SERWTransform(2, attr_name="serw")


def test_every_edge_attribute_is_padded_and_labels_are_not():
    data = graph()
    edges = data.num_edges
    data.edge_attr, data.distance = torch.zeros(edges, 2), np.zeros(edges)
    data.edge_type, data.edge_name = torch.zeros(edges, dtype=torch.long), ["road"] * edges
    data.edge_label, data.edge_label_index = torch.ones(edges), data.edge_index
    with pytest.raises(ValueError, match=r"fill_value=\{'edge_(type|name)'"):
        SERWTransform(2, fill_value={"distance": 1})(data)
    assert len(data.edge_attr) == len(data.edge_weight) == edges

    out = SERWTransform(2, fill_value={"edge_type": 7, "edge_name": "loop", "distance": 1})(data)
    loops = (out.edge_index[0] == out.edge_index[1]).tolist()
    assert sum(loops) == 12
    assert out.edge_type.tolist() == [7 * loop for loop in loops]
    assert out.edge_name == ["loop" if loop else "road" for loop in loops]
    assert out.distance.tolist() == loops
    assert_close(
        out.edge_weight[loops], mean_weights(data.edge_index, data.edge_weight, 12).float()
    )
    assert out.edge_attr.tolist() == [[loop, loop] for loop in loops]
    assert len(out.edge_label) == out.edge_label_index.size(1) == edges


@pytest.mark.parametrize("name", ["target", "y", "time", "edge_label"])
def test_data_with_a_row_for_each_edge_and_another_name_must_be_named(name):
    data = graph()
    data[name] = values = torch.rand(data.num_edges)
    for fill_value in (None, 0):
        with pytest.raises(ValueError, match=rf"fill_value=\{{'{name}'"):
            SERWTransform(2, fill_value=fill_value)(data)
    assert torch.equal(SERWTransform(2, fill_value={name: None})(data)[name], values)
    out = SERWTransform(2, fill_value={name: -1})(data)
    expected = dense_adjacency(data.edge_index, values, 12) - torch.eye(12)
    assert torch.equal(dense_adjacency(out.edge_index, out[name], 12), expected)


def test_with_as_many_nodes_as_edges_sorting_leaves_no_attribute_behind():
    index, nodes = torch.tensor([[3, 2, 1, 0], [0, 3, 2, 1]]), torch.arange(4)
    data = Data(nodes[:, None], index, y=nodes, train_mask=nodes > 0, time=10 * index[0] + index[1])
    data.z = nodes + 1
    with pytest.raises(
        ValueError, match=r"to the nodes or the graph, pass fill_value=\{'time': None"
    ):
        SERWTransform(2, add_self_loops=False)(data)
    out = SERWTransform(2, add_self_loops=False, fill_value={"time": 0})(data)
    assert (
        out.time.tolist()
        == [1, 12, 23, 30]
        == (10 * out.edge_index[0] + out.edge_index[1]).tolist()
    )
    assert all(torch.equal(out[key], data[key]) for key in ("x", "y", "z", "train_mask"))
    out = SERWTransform(2, add_self_loops=False, fill_value={"time": None})(data)
    assert torch.equal(out.time, data.time)


def test_a_relation_that_gains_no_loops_is_sorted_with_all_its_data():
    data, index = HeteroData(a={"num_nodes": 12}, b={"num_nodes": 12}), graph("directed").edge_index
    data["a", "to", "b"].update({"edge_index": index, "time": index[0], "edge_label": index[1]})
    out = SERWTransform(2)(data)["to"]
    assert torch.equal(out.edge_index, sort_edge_index(index))
    assert torch.equal(torch.stack([out.time, out.edge_label]), out.edge_index)


def test_integer_weights_get_exact_loops():
    data = Data(
        edge_index=torch.tensor([[2, 0], [1, 1]]), edge_weight=torch.tensor([1, 2]), num_nodes=3
    )
    once = SERWTransform(2)(data)
    assert sorted(once.edge_weight.tolist()) == [1, 1, 1.5, 2, 2]
    assert_close(SERWTransform(2)(once).edge_serw, once.edge_serw)


@pytest.mark.parametrize("by_row", [True, False, None])
def test_the_graph_comes_out_sorted_with_its_attributes_in_line(by_row, device):
    data = (graph("directed") if by_row is None else graph("directed").sort(by_row)).to(device)
    data.edge_attr, data.edge_name = data.edge_index.t().float(), data.edge_index.t().tolist()
    out = SERWTransform(3, fill_value={"edge_attr": -1, "edge_name": [-1, -1]})(data)
    assert torch.equal(sort_edge_index(out.edge_index), out.edge_index)
    expected = out.edge_index.where(out.edge_index[0] != out.edge_index[1], -1).t().tolist()
    assert out.edge_attr.tolist() == out.edge_name == expected
    conv = SERWConv(4, 2, heads=3).to(device)
    for weights in {"edge_serw": out.edge_serw}, {"edge_weight": out.edge_weight}:
        assert_close(
            conv(out.x, out.edge_index, **weights), conv(data.x, data.edge_index, data.edge_weight)
        )


def drop_edges(data):
    data.edge_index, kept = dropout_edge(data.edge_index)
    data.edge_serw = data.edge_serw[kept]
    return data


@pytest.mark.parametrize("remove", [drop_edges, lambda data: T.RandomLinkSplit(0.2, 0.3)(data)[0]])
def test_edges_removed_after_the_transform_are_refused(remove):
    data = remove(SERWTransform(2)(graph()))
    with pytest.raises(ValueError, match="Apply SERWTransform after"):
        SERWConv(4, 2)(data.x, data.edge_index, edge_serw=data.edge_serw)
    with pytest.raises(ValueError, match="Apply SERWTransform after"):
        PreparedGraph(data.edge_index, edge_serw=data.edge_serw)
    out = SERWConv(4, 2, add_self_loops=False)(data.x, data.edge_index, edge_serw=data.edge_serw)
    assert out.shape == (12, 2)


def test_a_graph_label_is_not_taken_for_the_only_edges():
    data = Data(
        torch.randn(2, 1), torch.tensor([[0], [1]]), y=torch.tensor([3]), mass=torch.ones(1)
    )
    out = SERWTransform(1)(data)
    assert out.y.tolist() == [3]
    assert out.mass.tolist() == [1]


def test_twice_equals_once():
    transform = SERWTransform(3, fill_value=0)
    once = transform(graph("loops"))
    assert_close(transform(once).to_dict(), once.to_dict())


def test_a_batch_equals_its_graphs():
    graphs, transform = [graph(seed=seed) for seed in range(3)], SERWTransform(3)
    batch = Batch.from_data_list(graphs, follow_batch=["x"])
    batch.note = torch.tensor(5)
    out = transform(batch)
    assert out.note == 5
    assert torch.equal(out.x_batch, batch.x_batch)
    for part, alone in zip(out.to_data_list(), graphs, strict=True):
        assert_close(part.to_dict(), transform(alone).to_dict())


def test_a_batch_that_was_edited_is_refused():
    longer, annotated = (Batch.from_data_list([graph(), graph()]) for _ in range(2))
    longer.edge_index = longer.edge_index.repeat(1, 2)
    annotated.edge_cost = torch.rand(annotated.num_edges)
    for batch in (longer, annotated):
        with pytest.raises(ValueError, match="changed after batching"):
            SERWTransform(3)(batch)


def test_a_heterogeneous_batch_equals_its_graphs():
    data = HeteroData(a={"x": graph().x}, a__near__a={"edge_index": graph().edge_index})
    out = SERWTransform(2)(Batch.from_data_list([data, data]))
    assert_close(out[1].to_dict(), SERWTransform(2)(data).to_dict())


def test_every_relation_gets_weights():
    data, plain = HeteroData(), graph()
    data["a"].x, data["b"].x = plain.x, plain.x
    data["a", "near", "a"].update(
        {"edge_index": plain.edge_index, "edge_weight": plain.edge_weight}
    )
    data["a", "to", "b"].edge_index = plain.edge_index
    out = SERWTransform(2)(data)
    assert_close(out["near"].edge_serw, SERWTransform(2)(plain).edge_serw)
    expected = bipartite_matrices(plain.edge_index, None, 12, 12, 2).float()
    assert_close(dense_adjacency(out["to"].edge_index, out["to"].edge_serw, 12).float(), expected)


def test_repr_tells_every_option_apart():
    changes = [
        {},
        {"heads": 3},
        {"variant": "sym"},
        {"add_self_loops": False},
        {"attr_name": "edge_walks"},
        {"flow": "target_to_source"},
        {"walk_lengths": [0, math.inf]},
        {"fill_value": 0},
        {"dtype": torch.float64},
    ]
    texts = {repr(SERWTransform(**{"heads": 2, "variant": "unnorm", **each})) for each in changes}
    assert len(texts) == len(changes)


def test_a_processed_data_set_loads_safely(tmp_path):
    data = SERWTransform(3)(graph())
    InMemoryDataset.save([data], str(tmp_path / "data.pt"))
    with torch.serialization.safe_globals([Data]):
        stored, *_ = torch.load(tmp_path / "data.pt", weights_only=True)
    assert_close(stored, data.to_dict())


def test_flow_matters_even_on_an_undirected_graph():
    data, flow = graph(), "target_to_source"
    conv = SERWConv(4, 2, heads=3, flow=flow)
    right, wrong = SERWTransform(3, flow=flow)(data), SERWTransform(3)(data)
    expected = conv(data.x, data.edge_index, data.edge_weight)
    assert_close(conv(data.x, right.edge_index, edge_serw=right.edge_serw), expected)
    loops_last = serw_norm(data.edge_index.unique(dim=1), heads=3)
    for index, edge_serw in (wrong.edge_index, wrong.edge_serw), loops_last:
        with pytest.raises(ValueError, match="the other 'flow'"):
            conv(data.x, index, edge_serw=edge_serw)


@pytest.mark.parametrize("layout", [torch.sparse_coo, *[None] * WITH_TORCH_SPARSE])
def test_weights_travel_as_the_values_of_adj_t(layout):
    data, conv = graph("directed"), SERWConv(4, 2, heads=3)
    out = T.Compose([SERWTransform(3), T.ToSparseTensor(attr="edge_serw", layout=layout)])(data)
    assert_close(conv(out.x, out.adj_t), conv(data.x, data.edge_index, data.edge_weight))
    with pytest.raises(ValueError, match="SERWTransform first"):
        SERWTransform(3)(out)


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        (T.GCNNorm(), "loops"),
        (lambda data: data.clone().coalesce(), "duplicated"),
        (T.ToUndirected(), "directed"),
        (T.ToUndirected(), "undirected"),
        (lambda data: T.RandomLinkSplit(0.2, 0.3)(data)[0], "directed"),
    ],
)
def test_a_later_change_of_edges_is_cured_by_transforming_last(later, kind):
    transform, conv = SERWTransform(2), SERWConv(4, 2, heads=2)
    changed = later(transform(graph(kind)))
    with pytest.raises(ValueError, match=r"after every transform|Apply SERWTransform after"):
        conv(changed.x, changed.edge_index, edge_serw=changed.edge_serw)
    changed.edge_weight = None
    cured = transform(changed)
    assert_close(
        conv(cured.x, cured.edge_index, edge_serw=cured.edge_serw),
        conv(changed.x, changed.edge_index, changed.edge_weight),
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("kind", ["weighted", "weighted directed"])
def test_coalesce_afterwards_changes_nothing(variant, loops, kind):
    out = SERWTransform(4, variant, loops)(karate_club(kind, shuffled=True))
    assert_close(out.clone().coalesce().to_dict(), out.to_dict(), atol=0, rtol=0)


def sort_by_target(data):
    data.edge_index = sort_edge_index(data.edge_index, sort_by_row=False)
    return data


def karate_club(kind, shuffled=False):
    data = KarateClub()[0]
    source, target = data.edge_index
    if "weighted" in kind:
        data.edge_weight = 1.0 + source * target % 5
    if kind == "zeros":
        data.edge_weight = 1.0 * (source * target % 5)
    kept = (source < target).nonzero()[:, 0] if "directed" in kind else torch.arange(len(source))
    return data.edge_subgraph(kept[torch.randperm(len(kept))] if shuffled else kept)


@pytest.mark.parametrize("move", [T.GCNNorm(), T.AddRemainingSelfLoops(), sort_by_target])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["plain", "weighted", "directed", "weighted directed", "zeros"])
@pytest.mark.parametrize("lengths", [[0, 1, 2, 3], [5, 2], [3]])
def test_moved_edges_are_refused_for_any_weights_on_any_graph(move, variant, kind, lengths):
    conv, data = SERWConv(34, 2, heads=len(lengths)), karate_club(kind)
    transform = SERWTransform(variant=variant, walk_lengths=lengths)
    # These have the order that the first two moves leave, but with the weights in line.
    index, edge_serw = serw_norm(
        data.edge_index, data.edge_weight, 34, variant=variant, walk_lengths=lengths
    )
    expected, moved = conv(data.x, index, edge_serw=edge_serw), move(transform(data))
    if move is sort_by_target and "directed" not in kind and variant == "sym":
        # Its matrices equal their transposes, so the weights are still in line.
        assert_close(conv(data.x, moved.edge_index, edge_serw=moved.edge_serw), expected)
        return
    for batch in moved, Batch.from_data_list([moved, moved]):
        with pytest.raises(ValueError, match="on the wrong edges"):
            conv(batch.x, batch.edge_index, edge_serw=batch.edge_serw)
    adj_t = T.ToSparseTensor(attr="edge_serw", layout=torch.sparse_coo)(moved).adj_t
    with pytest.raises(ValueError, match="on the wrong edges"):
        conv(data.x, adj_t)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["plain", "weighted directed", "zeros"])
def test_edges_that_keep_their_weights_may_move_and_be_numbered_anew(variant, kind):
    conv, data = SERWConv(34, 2, heads=3), SERWTransform(3, variant)(karate_club(kind))
    trusting = SERWConv(34, 2, heads=3, add_self_loops=False)
    trusting.load_state_dict(conv.state_dict())
    shuffled = [data.subgraph(torch.randperm(34)[:size]) for size in range(2, 35)]
    for each in [
        *shuffled,
        *(each.sort(by_row) for each in shuffled for by_row in (True, False)),
        data.subgraph(torch.arange(0, 34, 2)),
        data.subgraph(torch.arange(34).flip(0)),
        data.edge_subgraph(torch.randperm(data.num_edges)),
    ]:
        inputs = each.x, each.edge_index, None, each.edge_serw
        assert torch.equal(conv(*inputs), trusting(*inputs))


@pytest.mark.parametrize("variant", VARIANTS)
def test_weights_that_were_made_undirected_are_refused_on_a_regular_graph(variant):
    ring = torch.stack([torch.arange(30), torch.arange(30).roll(1)])
    data = T.ToUndirected()(Data(torch.ones(30, 1), ring))
    data = T.ToUndirected()(SERWTransform(2, variant)(data))
    with pytest.raises(ValueError, match="in both directions"):
        SERWConv(1, 2, heads=2)(data.x, data.edge_index, edge_serw=data.edge_serw)


def test_weights_of_the_callers_own_are_taken():
    conv, data = SERWConv(34, 2), SERWTransform(1)(KarateClub()[0])
    constants = [torch.full((data.num_edges, 1), each / 100) for each in range(100)]
    for edge_serw in *constants, *torch.rand(100, data.num_edges, 1):
        expected = dense_adjacency(data.edge_index, edge_serw[:, 0], 34).float() @ conv.lin(data.x)
        assert_close(conv(data.x, data.edge_index, edge_serw=edge_serw), expected)


@pytest.mark.parametrize("way", ["compiled", "sampled", "inference"])
def test_moved_edges_are_refused_on_every_path(way):
    model = MERGCN(34, 8, 1, heads=4).eval()
    data = T.AddRemainingSelfLoops()(SERWTransform(4)(KarateClub()[0]))
    if way == "inference" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch_sparse")
    with pytest.raises(ValueError, match="on the wrong edges"):
        if way == "compiled":
            torch.compiler.reset()
            compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
            compiled(data.x, data.edge_index, edge_serw=data.edge_serw)
        elif way == "sampled":
            SamplingCorrection(data)
        else:
            model.inference(NeighborLoader(data, [-1]))


def test_every_graph_is_checked():
    conv, transform = SERWConv(1, 2, heads=2), SERWTransform(2)
    for _ in range(20):
        data = Data(torch.ones(9, 1), torch.randint(9, (2, 50)).unique(dim=1))
        index, edge_serw = serw_norm(data.edge_index, None, 9, heads=2)
        conv(data.x, index, edge_serw=edge_serw)
        moved = T.GCNNorm()(transform(data))
        with pytest.raises(ValueError, match="on the wrong edges"):
            conv(data.x, moved.edge_index, edge_serw=moved.edge_serw)


@pytest.mark.parametrize("key", ["edge_labels", "edge_label_mask", "edge_type_index", "edge_label"])
def test_data_of_the_edges_move_with_them_whatever_their_name(key):
    data, index = HeteroData(), torch.randint(9, (2, 30))
    data["user", "rates", "item"].update({"edge_index": index, key: 10 * index[0] + index[1]})
    (store,) = SERWTransform(2)(data).edge_stores
    assert torch.equal(store[key], 10 * store.edge_index[0] + store.edge_index[1])


def test_weights_of_serw_norm_that_coalesce_left_behind_are_refused():
    data = KarateClub()[0]
    data.edge_index, data.edge_serw = serw_norm(data.edge_index, heads=4)
    with pytest.raises(ValueError, match="on the wrong edges"):
        SERWConv(34, 2, heads=4)(data.x, data.coalesce().edge_index, edge_serw=data.edge_serw)


def test_a_weighted_relation_without_node_counts():
    data = HeteroData()
    data["a", "to", "a"].update(
        {"edge_index": torch.tensor([[0], [1]]), "edge_weight": torch.tensor([3.0])}
    )
    assert SERWTransform(2)(data)["a", "to", "a"].edge_weight.tolist() == [3, 3, 3]


def test_loops_can_get_a_row_of_features():
    data = Data(edge_index=torch.tensor([[0], [1]]), edge_attr=torch.tensor([[1, 0]]), num_nodes=2)
    out = SERWTransform(2, fill_value={"edge_attr": [0, 1]})(data)
    loops = out.edge_index[0] == out.edge_index[1]
    assert out.edge_attr.tolist() == [[0, 1] if loop else [1, 0] for loop in loops]
    with pytest.raises(TypeError, match="a number, or one row"):
        SERWTransform(2, fill_value="mean")(data)


@pytest.mark.parametrize("variant", VARIANTS)
def test_moved_loops_are_refused_on_a_path_of_four_nodes(variant):
    path = T.ToUndirected()(Data(torch.ones(4, 1), torch.tensor([[0, 1, 2], [1, 2, 3]])))
    moved = T.GCNNorm()(SERWTransform(2, variant)(path))
    with pytest.raises(ValueError, match="on the wrong edges"):
        SERWConv(1, 2, heads=2, variant=variant)(moved.x, moved.edge_index, None, moved.edge_serw)


def test_moved_edges_are_refused_after_a_conversion_to_float64():
    data, conv = SERWTransform(heads=2)(KarateClub()[0]), SERWConv(34, 3, heads=2).double()
    conv(data.x.double(), data.edge_index, edge_serw=data.edge_serw.double())
    with pytest.raises(ValueError, match="wrong edges"):
        conv(data.x.double(), T.GCNNorm()(data).edge_index, edge_serw=data.edge_serw.double())


@pytest.mark.parametrize("copies", [1, 3])
def test_a_reverse_relation_added_after_the_transform_is_refused(copies):
    data = HeteroData(user={"x": torch.randn(31, 4)}, item={"x": torch.randn(8, 4)})
    data["user", "buys", "item"].edge_index = (torch.rand(31, 8) < 0.3).nonzero().T
    conv, transform = SERWConv((4, 4), 3, heads=2), SERWTransform(heads=2)

    def reverse(data):
        store = data["item", "rev_buys", "user"]
        return conv((data["item"].x, data["user"].x), store.edge_index, edge_serw=store.edge_serw)

    right = transform(T.ToUndirected()(data))
    assert_close(reverse(Batch.from_data_list([right] * copies))[:31], reverse(right))
    with pytest.raises(ValueError, match="reverse relation"):
        reverse(Batch.from_data_list([T.ToUndirected()(transform(data))] * copies))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_link_split_between_two_node_types_after_the_transform_is_refused(flow, dtype):
    data, key = HeteroData(), ("user", "buys", "item")
    data["user"].x, data["item"].x = torch.randn(40, 4), torch.randn(30, 4)
    data[key].edge_index = (torch.rand(40, 30) < 0.2).nonzero().T
    split = T.RandomLinkSplit(edge_types=key)
    transform = SERWTransform(2, flow=flow, dtype=dtype, fill_value={"edge_label": None})
    conv = SERWConv((4, 4), 3, heads=2, flow=flow)

    def layer(data):
        x = data["user"].x, data["item"].x
        return conv(x, data[key].edge_index, edge_serw=data[key].get("edge_serw"))

    with pytest.raises(ValueError, match=r"removed afterwards.*after a link split"):
        layer(split(transform(data))[0])
    part = split(data)[0]
    assert_close(layer(transform(part)), layer(part))
    assert_close(layer(transform(data).sort(sort_by_row=False)), layer(data))


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(("users", "items"), [(200, 30), (30, 1000)])
def test_a_link_split_between_two_node_types_shows_in_a_sparse_matrix(users, items, copies):
    data, key = HeteroData(), ("user", "buys", "item")
    data["user"].x, data["item"].x = torch.randn(users, 4), torch.randn(items, 4)
    conv, split = SERWConv((4, 4), 3, heads=2), T.RandomLinkSplit(edge_types=key)
    for _ in range(10):
        data[key].edge_index = (torch.rand(users, items) < 0.2).nonzero().T
        batch = Batch.from_data_list([split(SERWTransform(2)(data))[0]] * copies)
        matrix = T.ToSparseTensor("edge_serw", layout=torch.sparse_coo)(batch)[key].adj_t
        with pytest.raises(ValueError, match="removed afterwards"):
            conv((batch["user"].x, batch["item"].x), matrix)


def test_edges_of_weight_zero_between_two_node_types_keep_it_and_hide_no_removal():
    x, conv = (torch.randn(40, 4), torch.randn(30, 4)), SERWConv((4, 4), 3, heads=2)
    index = (torch.rand(40, 30) < 0.3).nonzero().T
    weight = (torch.rand(index.size(1)) < 0.7).float()
    moved, edge_serw = serw_norm(index, weight, num_nodes=(40, 30), walk_lengths=range(2))
    assert edge_serw[:, 0].count_nonzero() == weight.sum()
    assert_close(conv(x, moved, edge_serw=edge_serw), conv(x, index, weight))
    kept = torch.rand(index.size(1)) < 0.8
    with pytest.raises(ValueError, match="removed afterwards"):
        conv(x, moved[:, kept], edge_serw=edge_serw[kept])


def test_a_batch_between_two_node_types_may_mix_weights_with_and_without_marks():
    x, conv = (torch.randn(40, 4), torch.randn(30, 4)), SERWConv((4, 4), 3, heads=1)
    index, marked = serw_norm((torch.rand(40, 30) < 0.3).nonzero().T, None, (40, 30), heads=1)
    own = 1 / index[1].bincount()[index[1], None]
    both = torch.cat([index, index + torch.tensor([[40], [30]])], 1)
    found = conv(tuple(side.repeat(2, 1) for side in x), both, edge_serw=torch.cat([marked, own]))
    assert_close(found, torch.cat([conv(x, index, edge_serw=each) for each in (marked, own)]))


def test_merged_edges_between_two_node_types_may_be_their_receivers_only_ones():
    x, conv = (torch.randn(5, 4), torch.randn(60, 4)), SERWConv((4, 4), 3, heads=1)
    for _ in range(10):
        index = torch.stack([torch.randint(5, (60,)), torch.arange(60)]).repeat(1, 2)[:, :70]
        weight = 1 + 0.01 * torch.rand(70)
        merged, edge_serw = coalesce(*serw_norm(index, weight, (5, 60), heads=1))
        assert_close(conv(x, merged, edge_serw=edge_serw), conv(x, index, weight))


@pytest.mark.parametrize("spread", [0, 0.01, 1])
@pytest.mark.parametrize("repeats", [5, 30, 100])
def test_repeated_edges_between_two_node_types_may_be_merged_after_the_transform(repeats, spread):
    data, key = HeteroData(), ("user", "buys", "item")
    data["user"].x, data["item"].x = x = torch.randn(40, 4), torch.randn(30, 4)
    conv, merge = (
        SERWConv((4, 4), 3, heads=2),
        T.ToSparseTensor("edge_serw", layout=torch.sparse_coo),
    )
    for _ in range(20):
        index = torch.randint(30, (2, 100))
        data[key].edge_index = index = torch.cat([index, index[:, :repeats]], 1)
        data[key].edge_weight = weight = 1 + spread * torch.rand(index.size(1))
        assert_close(conv(x, merge(SERWTransform(2)(data))[key].adj_t), conv(x, index, weight))


def test_weights_for_one_node_type_suit_a_pair_of_inputs():
    x, conv = torch.randn(30, 4), SERWConv((4, 4), 3, heads=2)
    data = SERWTransform(2)(Data(x=x, edge_index=torch.randint(30, (2, 120))))
    expected = conv((x, x), data.edge_index, edge_serw=data.edge_serw)
    kept = data.edge_index[1] < 10
    found = conv((x, x[:10]), data.edge_index[:, kept], edge_serw=data.edge_serw[kept])
    assert_close(found, expected[:10])


@pytest.mark.parametrize("value", [0.1, 0.2, 1 / 3, 1 / 7])
def test_equal_weights_without_marks_suit_a_regular_relation(value):
    x, conv = (torch.randn(20, 4), torch.randn(30, 4)), SERWConv((4, 4), 3, heads=1, bias=False)
    for step in 1, 2, 3:
        index = torch.arange(20) + torch.tensor([[0], [step]])
        found, unit = (conv(x, index, edge_serw=torch.full((20, 1), w)) for w in (value, 1.0))
        assert_close(found, value * unit)
