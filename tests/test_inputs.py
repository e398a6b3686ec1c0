import re

import networkx
import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.utils import from_networkx, sort_edge_index

from pyg_mer import (
    ImbalancedLabelPropagation,
    LaplacianLabelPropagation,
    LowRankEmbedding,
    SERWConv,
    SERWTransform,
    ValuePropagation,
)
from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import as_dense, as_tensor, read_edges
from pyg_mer.propagation.labels import as_classes
from pyg_mer.sparse import read_features
from tests.graphs import FORMATS, KINDS, dense_adjacency, in_format, random_graph

pytestmark = pytest.mark.usefixtures("kernel")

PATH = torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_graph(kind, name, device):
    index, weight = random_graph(kind, device=device)
    edges = read_edges(*in_format(name, index, weight, 12), 12)
    assert_close(dense_adjacency(*edges), dense_adjacency(index, weight, 12))


@pytest.mark.parametrize("name", FORMATS)
def test_node_count_comes_from_the_format(name):
    assert read_edges(*in_format(name, PATH, None, 5)).num_nodes == (3 if name == "int32" else 5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((PATH - 1,), IndexError, "node -1"),
        ((PATH, None, 2), IndexError, "node 2, but there are 2 nodes"),
        ((PATH.float(),), TypeError, "int64 or int32"),
        ((PATH.tolist(),), TypeError, "is a list"),
        ((torch.zeros(3, 2, dtype=torch.long),), ValueError, r"\[2, num_edges\]"),
        ((PATH, torch.ones(3)), ValueError, "3 rows but 'edge_index' has 2 edges"),
        ((PATH, torch.ones(2, 2)), ValueError, r"\[num_edges\]"),
        ((PATH, torch.ones(2, device="meta")), ValueError, "one device"),
        ((PATH, torch.tensor([1, -2.0])), ValueError, "holds -2"),
        ((PATH, torch.tensor([1, torch.nan])), ValueError, "holds nan"),
        ((PATH, torch.tensor([1, torch.inf])), ValueError, "holds inf"),
        ((PATH * 2**31,), ValueError, "too large for int32"),
        ((torch.eye(3).to_sparse(), torch.ones(3)), ValueError, "matrix's values"),
        ((torch.eye(3).to_sparse(), None, 4), ValueError, r"call for \[4, 4\]"),
        ((torch.ones(2, 3).to_sparse(),), ValueError, r"shape \[2, 3\]"),
    ],
)
def test_bad_graphs_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        read_edges(*arguments)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keep_loops", [False, True])
@pytest.mark.parametrize("sort_by_row", [None, False, True])
def test_undirected_adjacency(kind, keep_loops, sort_by_row, device):
    index, weight = random_graph(kind, device=device)
    if sort_by_row is not None:
        index, weight = sort_edge_index(index, weight, sort_by_row=sort_by_row)
    matrix = undirected_adjacency(
        read_edges(index, weight, 12), weight.dtype, keep_loops=keep_loops
    )
    expected = dense_adjacency(index, weight, 12)
    expected = torch.maximum(expected, expected.T)
    if not keep_loops:
        expected.fill_diagonal_(0)
    assert_close((matrix @ torch.eye(12, dtype=weight.dtype, device=device)).cpu(), expected)


def test_an_edge_of_weight_zero_connects_nothing(device):
    edges = read_edges(PATH.to(device), torch.tensor([1.0, 0.0], device=device), 4)
    count, component = connected_components(undirected_adjacency(edges, torch.float32))
    assert count == 3
    assert component[0] == component[1] != component[2] != component[3]


@pytest.mark.parametrize(
    "layout", [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
)
def test_features(layout, device):
    def convert(x):
        return x if layout == torch.strided else x.to_sparse(layout=layout)

    x = torch.randint(3, (6, 4), device=device)
    assert_close(read_features(convert(x)) @ torch.eye(4, device=device), x.float())
    with pytest.raises(ValueError, match="NaN or infinite"):
        read_features(convert(x / 0))


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
def test_the_rows_of_a_scipy_graph_are_its_sources(kind, layout):
    index, weight = torch.tensor([[0, 0, 3, 1], [1, 1, 0, 1]]), torch.rand(4).double()
    matrix = kind((weight.numpy(), tuple(index.numpy())), shape=(5, 5)).asformat(layout)
    assert_close(dense_adjacency(*read_edges(matrix)), dense_adjacency(index, weight, 5))


def test_a_scipy_matrix_with_repeated_entries_stays_as_it_was():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert as_tensor("x", matrix).to_dense().tolist() == [[2, 5]]
    assert matrix.indices.tolist() == [1, 0, 1] and matrix.data.tolist() == [1, 2, 4]


@pytest.mark.parametrize("dtype", ["?", "u1", "u4", "u8", "i2", ">i4", "f2", ">f8", "longdouble"])
def test_numpy_arrays_of_any_type_and_order(dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype)
    frozen = np.broadcast_to(array[:1], (3, 4))
    for view in array, array.T, array[::-1], array[:1][::-1], frozen:
        assert (as_tensor("x", view) + 0).tolist() == view.tolist()
    if np.dtype(dtype).kind in "iu":
        assert read_edges(PATH.numpy().astype(dtype)).edge_index.equal(PATH)


def test_weights_as_a_column_are_weights():
    conv, x, weight = SERWConv(3, 2), torch.randn(3, 3), torch.rand(2)
    assert_close(conv(x, PATH, weight[:, None]), conv(x, PATH, weight))
    flat, column = (
        SERWTransform(2)(Data(x, PATH, edge_weight=each)) for each in (weight, weight[:, None])
    )
    assert_close(column.edge_serw, flat.edge_serw)
    assert_close(column.edge_weight, flat.edge_weight[:, None])


def advice(name, value):
    with pytest.raises(TypeError) as error:
        as_tensor(name, value)
    return str(error.value)


@pytest.mark.parametrize(
    ("y", "pattern", "expected"),
    [
        ([3, 1], "numbers with (.*), and", [3, 1]),
        (["ash", None, "elm"], r"names with (.*)\.$", [0, np.nan, 1]),
        ({1: 4}, r"with (.*)\.$", [-1, 4]),
        ({3, 1}, r"with (.*)\.$", [1, 3]),
        (np.array(["ash", "elm", "ash"]), r"mixture with (.*)\.$", [0, 1, 0]),
        (np.array([3, 1], dtype=object), "numbers with (.*), and", [3, 1]),
        (np.ma.array([3, 1], mask=[False, True]), r"with (.*\)):", [3, np.nan]),
    ],
)
def test_the_advised_conversion_works(y, pattern, expected):
    code = re.search(pattern, advice("y", y))[1]
    names = globals() | {"y": y, "numpy": np, "num_nodes": 2}
    np.testing.assert_equal(as_classes(eval(code, names), None, None)[0].tolist(), expected)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (pandas.Series([3, -1, 1], index=[9, 8, 7]), [3, -1, 1]),
        (pandas.Series([0.5, np.nan]), [0.5, np.nan]),
        (pandas.Series([3, None], dtype="Int64"), [3, np.nan]),
        (pandas.Series([3, pandas.NA], dtype=object), [3, np.nan]),
        (pandas.Series([True, None, False], dtype="boolean"), [1, np.nan, 0]),
        (pandas.Series([True, None, False]), [1, np.nan, 0]),
        (pandas.Series(["oak", "", None, "ash"]), [1, np.nan, np.nan, 0]),
        (pandas.Series(["oak", "", None, "ash"], dtype="string"), [1, np.nan, np.nan, 0]),
        (pandas.Series(pandas.Categorical(["a", None, "z"], ["z", "a"])), [1, np.nan, 0]),
        (pandas.Series([5, 2, None, -1], dtype="category"), [5, 2, np.nan, np.nan]),
        (pandas.Series([1, "", -1, 3]), [1, np.nan, np.nan, 3]),
        (pandas.Series(["b", -1, "-1", "nan", "a"]), [1, np.nan, np.nan, np.nan, 0]),
        (pandas.cut(pandas.Series([9, 1, None]), 2), [1, 0, np.nan]),
        (pandas.DataFrame({"label": ["oak", None, "ash"]}), [1, np.nan, 0]),
        (pandas.DataFrame({"a": [0.5, 1], "b": [True, False]}), [[0.5, 1], [1, 0]]),
    ],
)
def test_labels_may_come_from_pandas(y, expected):
    before = y.copy()
    np.testing.assert_equal(as_classes(y, None, None)[0].tolist(), expected)
    assert y.equals(before)


CLASSIFIERS = [ImbalancedLabelPropagation(), LaplacianLabelPropagation("lgc")]


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_names_outside_the_mask_affect_nothing(model):
    mask = torch.tensor([0, 2])
    expected = model(torch.tensor([0, -1, 1]), PATH, mask)
    for labels in ["b", "a", "c"], ["b", "z", "c"], [0, "a", 1]:
        assert_close(model(pandas.Series(labels, dtype=object), PATH, mask), expected)


@pytest.mark.parametrize("hidden", ["a", "b", "c", "z", None])
@pytest.mark.parametrize("model", CLASSIFIERS)
def test_the_columns_are_the_categories_whichever_have_a_label(model, hidden):
    y = pandas.Series(pandas.Categorical(["b", hidden, "c"], ["a", "c", "b", "z"]))
    expected = model(torch.tensor([2, -1, 1]), PATH, num_classes=4)
    assert_close(model(y, PATH, torch.tensor([0, 2])), expected)


def batch_of_two(x):
    return Batch.from_data_list([Data(x=x, edge_index=PATH, num_nodes=3)] * 2)


def nodes_table():
    return pandas.DataFrame({"y": [0, 0, 1], "mask": [True, False, True], "x": [0.5, 1.0, 4.0]})


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("y", lambda y: CLASSIFIERS[0](y, PATH)),
        ("y", lambda y: CLASSIFIERS[1](y, PATH)),
        ("y", lambda y: ValuePropagation()(y, PATH)),
        ("mask", lambda mask: CLASSIFIERS[0](torch.tensor([0, 0, 1]), PATH, mask)),
        ("x", lambda x: CLASSIFIERS[0](torch.tensor([0, -1, 1]), PATH, x=x)),
        ("x", lambda x: LowRankEmbedding(2).fit_transform(x, PATH)),
        ("x", lambda x: LowRankEmbedding(2).fit_transform(batch_of_two(x.to_frame()))),
    ],
)
def test_rows_that_their_index_puts_in_another_order_are_refused(name, call):
    column = nodes_table()[name]
    shuffled, renumbered = column.loc[[2, 0, 1]], column.set_axis([2, 0, 1])
    for given in shuffled, renumbered:
        with pytest.raises(ValueError, match=rf"{name}.sort_index.*{name}.reset_index\(drop=True"):
            call(given)
    assert call(shuffled.sort_index()).equal(call(column))
    assert call(renumbered.reset_index(drop=True)).equal(call(column))


@pytest.mark.parametrize("name", ["mask", "x"])
@pytest.mark.parametrize("model", [CLASSIFIERS[0], ValuePropagation()])
def test_inputs_with_the_same_ids_in_different_orders_are_refused(model, name):
    table = nodes_table().set_axis(["oak", "ash", "elm"])
    with pytest.raises(ValueError, match=rf"{name}.loc\[y.index\]"):
        model(table["y"], PATH, **{name: table[name].sort_index()})
    expected = model(table["y"].to_numpy(), PATH, **{name: table[name]})
    assert model(table["y"], PATH, **{name: table[name]}).equal(expected)


@pytest.mark.parametrize(
    "index",
    [
        pandas.Index([0, 1, 2], dtype="Int64"),
        pandas.CategoricalIndex([0, 1, 2], [3, 2, 1, 0], ordered=True),
        pandas.MultiIndex.from_arrays([[0, 1, 2]]),
    ],
)
def test_the_same_order_in_another_type_of_index_is_accepted(index):
    y, mask, model = nodes_table()["y"], nodes_table()["mask"], CLASSIFIERS[1]
    expected = model(y, PATH, mask)
    assert model(y.set_axis(index), PATH, mask).equal(expected)
    assert model(y, PATH, mask.set_axis(index)).equal(expected)


def test_a_shuffled_mask_of_bytes_is_refused_too():
    with pytest.raises(ValueError, match=r"mask\.sort_index"):
        CLASSIFIERS[1](nodes_table()["y"], PATH, nodes_table()["mask"].astype("uint8")[::-1])


@pytest.mark.parametrize("mark", ["", "None", -1])
@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_category_that_may_mean_unlabelled_is_refused(model, mark):
    y = pandas.Series(pandas.Categorical(["b", mark, "a"], [mark, "b", "a"]))
    intervals = dict(zip("ba", pandas.interval_range(0, 2), strict=True))
    for given in y, y.to_frame(), y.cat.rename_categories(intervals):
        with pytest.raises(ValueError, match="may mean unlabelled") as error:
            model(given, PATH)
        advised = eval(re.search(r"pass (.*)\. For", str(error.value))[1], {"y": given})
        assert model(advised, PATH).equal(model(torch.tensor([0, -1, 1]), PATH))
    renamed = y.cat.rename_categories({mark: "absent"})
    assert model(renamed, PATH).equal(model(torch.tensor([1, 0, 2]), PATH))


def test_one_shot_at_some_of_many_categories_is_not_taken_for_numbers():
    y = pandas.Series([f"class {node % 60:02}" for node in range(300)], dtype="category")
    mask = torch.randperm(60)[:40]
    found = CLASSIFIERS[0](y, torch.randint(300, (2, 1500)), mask)
    assert found.shape == (300, 60)
    assert found[mask].argmax(1).equal(mask)


def test_an_index_that_says_nothing_of_the_nodes_is_not_read():
    table, ids = nodes_table(), pandas.Series([2, 0], index=[1, 0])
    expected = CLASSIFIERS[0](table["y"], PATH, table["mask"], x=table["x"])
    for index in [0, 1, 0], [30, 10, 20], pandas.MultiIndex.from_arrays([[1, 0, 0], [0, 1, 0]]):
        assert CLASSIFIERS[0](table["y"].set_axis(index), PATH, ids, x=table["x"]).equal(expected)


GUESS = np.array([[0.1, 0.7, 0.2], [0.5, 0.3, 0.2], [0.2, 0.1, 0.7]])
INTERVALS = pandas.interval_range(0, 3)


@pytest.mark.parametrize("wrap", [np.array, pandas.DataFrame])
@pytest.mark.parametrize("categories", ["bc", "abcz", "cba"])
def test_a_prior_without_names_is_refused_unless_it_fits_sorted_ones(categories, wrap):
    y = pandas.Series(pandas.Categorical(["b", None, "c"], list(categories)))
    with pytest.raises(ValueError, match="named after their classes"):
        CLASSIFIERS[0](y, PATH, prior=wrap(GUESS))


@pytest.mark.parametrize(
    ("columns", "missing"),
    [("aBc", ["b"]), ("ABC", ["a", "b", "c"]), (["a", pandas.NA, "c"], ["b"])],
)
def test_a_prior_that_lacks_a_named_class_is_refused(columns, missing):
    prior = pandas.DataFrame(GUESS, columns=list(columns))
    with pytest.raises(ValueError, match=re.escape(f"none for the classes {missing}")):
        CLASSIFIERS[0](pandas.Series(["b", "a", "c"]), PATH, prior=prior)


@pytest.mark.parametrize(("categories", "columns"), [("", "abc"), ("cba", "abc"), ("bcz", "zbc")])
@pytest.mark.parametrize("index", [pandas.Index, pandas.CategoricalIndex])
def test_a_prior_with_more_classes_or_another_order_is_refused(categories, columns, index):
    model, prior = CLASSIFIERS[0], pandas.DataFrame(GUESS, columns=index(list(columns)))
    y = pandas.Series(["b", "", "c"])
    y = y.astype("category").cat.set_categories(list(categories)) if categories else y
    for given in y, y.to_frame():
        with pytest.raises(ValueError, match="another order") as error:
            model(given, PATH, prior=prior)
        advised = eval(re.search("Pass (.*) as", str(error.value))[1], {"y": given, "prior": prior})
        expected = model(torch.tensor([1, -1, 2]), PATH, prior=GUESS)
        assert_close(model(advised, PATH, prior=prior), expected)


@pytest.mark.parametrize("wrap", [np.array, torch.tensor, pandas.DataFrame])
def test_a_prior_without_names_suits_sorted_categories(wrap):
    model, y = CLASSIFIERS[0], pandas.Series(pandas.Categorical(["b", None, "c"], ["a", "b", "c"]))
    expected = model(torch.tensor([1, -1, 2]), PATH, prior=GUESS)
    assert_close(model(y, PATH, prior=wrap(GUESS)), expected)


@pytest.mark.parametrize(
    ("y", "columns", "multilabel"),
    [
        (torch.tensor([1, -1, 2]), [0, 1, 2], False),
        (torch.tensor([1, -1, 2]), list("012"), False),
        (pandas.Series([1, None, 2]), [0.0, 1.0, 2.0], False),
        (pandas.Series([1, None, 2]), ["0.0", "1.0", "2.0"], False),
        (pandas.Series([True, None, False]), [False, True], False),
        (pandas.Series([True, None, False]), ["False", "True"], False),
        (pandas.get_dummies(pandas.Series([1.0, 0.0, 2.0])), [0, 1, 2], False),
        (pandas.get_dummies(pandas.Series([True, True, False])), [False, True], False),
        (pandas.DataFrame(np.eye(3), columns=INTERVALS), INTERVALS, False),
        (pandas.DataFrame(np.diag([1, 0, 1]), columns=list("cab")), list("cab"), False),
        (pandas.DataFrame(np.tri(3, k=-1), columns=list("cab")), list("cab"), True),
    ],
)
def test_a_prior_with_its_rows_or_columns_in_another_order_is_refused(y, columns, multilabel):
    model, guess = ImbalancedLabelPropagation(multilabel=multilabel), GUESS[:, : len(columns)]
    guess = guess / guess.sum(1, keepdims=True)
    prior = pandas.DataFrame(guess, columns=columns)
    with pytest.raises(ValueError, match=r"prior\.sort_index\(\)"):
        model(y, PATH, prior=prior[::-1])
    with pytest.raises(ValueError, match="order of the classes") as error:
        model(y, PATH, prior=prior.iloc[:, ::-1])
    advised = eval(re.search(r"Pass (.*\])\.", str(error.value))[1], {"prior": prior.iloc[:, ::-1]})
    assert_close(model(y, PATH, prior=advised), model(y, PATH, prior=guess))


@pytest.mark.parametrize("columns", ["abc", "cba"])
def test_rows_of_labels_that_lack_a_class_are_not_matched_to_other_columns(columns):
    model, y = CLASSIFIERS[0], pandas.get_dummies(pandas.Series(["b", None, "c"]))
    prior = pandas.DataFrame(GUESS, columns=list(columns))
    with pytest.raises(ValueError, match="order of the classes") as error:
        model(y, PATH, prior=prior)
    advised = eval(re.search(r"Pass (.*\])\.", str(error.value))[1], {"prior": prior})
    assert "".join(advised.columns) == "bca"
    assert model(y, PATH, prior=advised)[[0, 2]].argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("y", "prior"),
    [
        (pandas.get_dummies(pandas.Series(["b", None, "c"])), GUESS),
        (pandas.get_dummies(pandas.Series(list("abc"))), pandas.DataFrame(GUESS, None, [*"cbA"])),
        (torch.tensor([1, -1, 2]), pandas.DataFrame(GUESS, columns=[1, 2, 3])),
        (pandas.get_dummies(pandas.Series([1, None, 2])), pandas.DataFrame(GUESS)),
    ],
)
def test_a_prior_whose_columns_match_the_classes_in_part_is_refused(y, prior):
    with pytest.raises(ValueError, match="do not match the classes"):
        CLASSIFIERS[0](y, PATH, prior=prior)


@pytest.mark.parametrize(
    ("y", "columns"),
    [
        (pandas.Series(pandas.Categorical(list("210"), list("210"))), list("210")),
        (pandas.get_dummies(pandas.Series([1, 2, 3])), None),
        (pandas.get_dummies(pandas.Series(list("abc")), "is"), list("abc")),
        (torch.arange(3), list("cab")),
    ],
)
def test_a_prior_whose_columns_suggest_no_other_order_is_read_by_position(y, columns):
    found = CLASSIFIERS[0](y, PATH, prior=pandas.DataFrame(GUESS, columns=columns))
    assert_close(found, CLASSIFIERS[0](torch.arange(3), PATH, prior=GUESS))


def test_the_advice_for_a_prior_with_further_tags_leaves_them_out():
    model = ImbalancedLabelPropagation(multilabel=True)
    y = pandas.DataFrame({"b": [1, 0, 1], "c": [0, 1, 1]})
    prior = pandas.DataFrame(GUESS, columns=list("abc"))
    with pytest.raises(ValueError, match=re.escape("prior.iloc[:, [1, 2]]")):
        model(y, PATH, prior=prior)
    assert_close(model(y, PATH, prior=prior.iloc[:, [1, 2]]), model(y, PATH, prior=GUESS[:, 1:]))


def test_a_prior_in_batches_is_told_to_be_one_tensor():
    batches = list(torch.tensor(GUESS, requires_grad=True).split(2))
    with pytest.raises(TypeError, match="must be a tensor, but is a list"):
        CLASSIFIERS[0](pandas.Series(list("abc")), PATH, prior=batches)


def test_values_may_be_categories_but_not_names():
    found = ValuePropagation()(pandas.Series([-1, None, 7.5], dtype="category"), PATH)
    assert found[[0, 2]].tolist() == [-1, 7.5]
    with pytest.raises(TypeError, match="must hold real numbers"):
        ValuePropagation()(pandas.Series(["a", None, "b"]), PATH)


def test_a_gap_in_a_mask_selects_nothing():
    marks = as_dense("mask", pandas.Series([True, None, False], dtype="boolean"))
    assert marks.dtype == torch.bool and marks.tolist() == [True, False, False]
    index = as_dense("mask", pandas.Series([0, None, 1], dtype="Int64"))
    assert index.dtype == torch.int64 and index.tolist() == [0, 1]


def test_no_advice_scrambles_numbers():
    table = pandas.DataFrame({"a": [3.5, 1], "b": ["p", "q"]})
    assert "'b'" in advice("prior", table)
    for name, value in ("prior", table), ("x", table.to_numpy()), ("y", ["a", ""]):
        assert "factorize" not in advice(name, value)


PAIRS = [("ash", "elm"), ("elm", "oak")]


@pytest.mark.parametrize("ends", [PAIRS, pandas.DataFrame(PAIRS)])
def test_the_advice_for_edges_between_names_works(ends):
    pattern = r"as in (ids = .*)\. Only if .* with (ids, .*)\. Then pass (.*)\.$"
    by_row, anew, then = re.search(pattern, advice("edge_index", ends)).groups()
    x = pandas.DataFrame(index=["oak", "elm", "ash"])
    names = globals() | {"ends": ends, "edge_index": ends, "numpy": np, "x": x}
    for first, expected in (by_row, 2 - PATH), (anew, PATH):
        exec(first, names)
        assert read_edges(eval(then, names)).edge_index.equal(expected)


def test_the_advice_for_a_table_of_row_numbers_keeps_them():
    ends = pandas.DataFrame({"source": [2, 1], "target": [1, 0]})
    code = re.search(r"row numbers with (\S*)\. ", advice("edge_index", ends))[1]
    assert eval(code, {"torch": torch, "ends": ends}).equal(2 - PATH)


def test_the_advice_for_a_pair_of_arrays_works():
    pair = np.eye(3, k=1).nonzero()
    code = re.search(r"with (.*)\.$", advice("edge_index", pair))[1]
    assert eval(code, {"torch": torch, "numpy": np, "edge_index": pair}).equal(PATH)


def test_the_advice_for_networkx_works():
    graph = networkx.DiGraph(PAIRS)
    for value in graph, graph.edges:
        assert "whole graph with torch_geometric.utils.from_networkx" in advice("edge_index", value)
    assert read_edges(from_networkx(graph).edge_index).edge_index.equal(PATH)
