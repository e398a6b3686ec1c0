"""A DataFrame as `x`."""

import datetime

import numpy as np
import pandas
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pyg_mer import EmbeddingPropagation, ImbalancedLabelPropagation, LowRankEmbedding
from pyg_mer.embedding.ep.margin_loss import Triplets
from pyg_mer.embedding.tables import Schema
from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph, planted_table
from tests.embedding.test_interface import stored
from tests.embedding.test_wild_and_missing import own_features

DATA = planted_table()
TABLE, EDGES = DATA.x, DATA.edge_index


def low_rank(table=TABLE):
    return LowRankEmbedding(16)


def propagation(table=TABLE):
    return EmbeddingPropagation(*table.shape, 16, seed=0)


both_models = pytest.mark.parametrize("make", [low_rank, propagation])


def embed(make, table, edges=EDGES):
    return make(table).fit_transform(table, edges)


@both_models
def test_a_table_shows_the_classes_and_stays_as_it_was(make, device):
    table = TABLE.copy()
    z = embed(make, table, EDGES.to(device))
    assert z.dtype == torch.float32 and z.device.type == device.type
    assert centroid_accuracy(z, DATA.y) > 0.9
    assert table.equals(TABLE)


def test_label_propagation_takes_a_table_and_a_series_of_names():
    names = pandas.Series(np.array(["ash", "elm", "oak"])[DATA.y]).where(np.arange(150) < 60, "")
    table, edges = TABLE[["amount", "plan", "name"]], torch.randint(150, (2, 300))
    found = ImbalancedLabelPropagation()(names, edges, x=table).argmax(1)
    assert (found == DATA.y)[60:].float().mean() > 0.7


def test_the_encoding_equals_the_dense_formula():
    table = TABLE[["plan", "joined", "name"]]
    seconds = torch.tensor((table["joined"] - table["joined"].min()).dt.total_seconds().to_numpy())
    a, plan = (
        oracle.undirected(EDGES, None, 150),
        torch.tensor(pandas.get_dummies(table["plan"]).to_numpy(float)),
    )
    unknown = 1 - plan.sum(1, keepdim=True)
    plan = plan + unknown * torch.nn.functional.normalize(a, p=1) @ plan
    joined = oracle.filled(oracle.standardised(seconds[:, None]), a)
    expected = torch.cat([joined, 2 * plan, 2 * unknown, seconds.isnan()[:, None] / 2], 1) / 2**0.5
    assert_close(own_features(table, EDGES), expected.float())


@both_models
@pytest.mark.parametrize("words", [False, True])
def test_a_table_of_numbers_equals_its_array(make, words):
    x = planted_graph().x.clamp(max=1) if words else torch.randn(150, 4)
    table = pandas.DataFrame(x.numpy(), columns=[f"{n:02}" for n in range(x.size(1))])
    oracle.assert_same_geometry(embed(make, table), embed(make, x), atol=5e-3, rtol=1e-3)
    model = make(x).fit(x, EDGES)
    assert_close(model(table, EDGES), model(x, EDGES))


@both_models
@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_columns_and_their_units_change_nothing(make, seed):
    random, data = np.random.default_rng(seed), planted_table(seed=seed)
    other = data.x[random.permutation(data.x.columns)]
    expected = embed(make, data.x, data.edge_index)
    assert torch.equal(embed(make, other, data.edge_index), expected)
    other = other.assign(
        amount=other["amount"] * 1e-7,
        age=other["age"] * 365.25,
        joined=other["joined"]
        .dt.as_unit("ms")
        .dt.tz_localize("UTC")
        .dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9))),
        plan=other["plan"].astype("category").cat.reorder_categories(["trial", "free", "paid"]),
        town=other["town"].astype(float).astype("category"),
        active=other["active"].astype(object),
    )
    assert_close(embed(make, other, data.edge_index), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("seed", range(2))
def test_the_batching_changes_nothing(seed):
    graphs = [planted_table(60 + 9 * each, 5 * seed + each) for each in range(4)]
    graphs[0].x = graphs[0].x.assign(plan=None)
    union = Batch.from_data_list(graphs)
    table = pandas.concat([graph.x for graph in graphs])
    expected = LowRankEmbedding(16).fit_transform(table, union.edge_index)
    for source in graphs, graphs[::-1], DataLoader(graphs, 3, shuffle=True), union:
        assert_close(LowRankEmbedding(16).fit(source)(union), expected, atol=1e-3, rtol=0)


@both_models
def test_a_saved_model_matches_columns_by_name(make):
    fitted, model = make().fit(DATA), make()
    model.load_state_dict(stored(fitted))
    assert model.in_channels == 8
    other = TABLE[TABLE.columns[::-1]].assign(extra=[[]] * 150)
    assert torch.equal(model(other, EDGES), fitted(DATA))
    model.load_state_dict(stored(make()))
    assert model.fit(torch.rand(150, 8), EDGES)(torch.rand(150, 8), EDGES).shape == (150, 16)


@both_models
def test_a_new_category_is_unknown(make):
    model, some = make().fit(DATA), np.arange(150) < 40
    new, unknown, empty = (
        model(TABLE.assign(plan=TABLE["plan"].mask(some, value)), EDGES)
        for value in ("gold", None, "")
    )
    assert torch.equal(new, unknown) and torch.equal(empty, unknown)
    assert not torch.equal(new, model(DATA))
    assert model(TABLE.assign(plan=None, joined=None, age=None), EDGES).isfinite().all()


def test_numbers_are_also_categories_where_the_edges_show_them_to_be_codes():
    random = np.random.default_rng(0)
    place = np.sort(random.random(2000))
    edges = np.stack([np.arange(1990).repeat(5)] * 2)
    edges[1] += random.integers(1, 10, edges.shape[1])
    table = pandas.DataFrame(
        {
            "town": random.permutation(40)[(40 * place).astype(int)] * 0.3,
            "income": (40 * place + random.normal(0, 3, 2000)).round(),
            "noise": random.integers(9, size=2000),
        }
    )
    model = LowRankEmbedding(8).fit(table, edges)
    assert list(Schema.from_tensor(model.table).categories) == ["town"]


@both_models
@pytest.mark.parametrize("column", ["name", "plan", "joined"])
def test_one_column_is_enough(make, column):
    assert embed(make, TABLE[[column]]).isfinite().all()
    model = make(TABLE[[column]]).fit(TABLE[column], EDGES)
    assert model(TABLE, EDGES).shape == (150, 16)


@both_models
@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (TABLE.assign(amount=np.inf), ValueError, "infinite value in column 'amount'"),
        (TABLE.assign(plan=[[1]] * 150), TypeError, "'plan' of 'x' must hold one"),
        (TABLE.rename(columns={"age": "plan"}), ValueError, "several columns named 'plan'"),
        (TABLE.assign(amount=[1.5, "n/a"] * 75), TypeError, "'amount' of 'x' holds.*to_numeric"),
    ],
)
def test_a_bad_table_is_named_and_the_model_stays(make, table, error, message):
    model = make().fit(DATA)
    before = stored(model)
    for call in model, model.fit, model.fit_transform, make().fit:
        with pytest.raises(error, match=message):
            call(table, EDGES)
    assert_close(model.state_dict(), before, atol=0, rtol=0)


@both_models
def test_a_call_names_what_differs_from_the_fit(make):
    model = make().fit(DATA)
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        model(TABLE.drop(columns="age"), EDGES)
    with pytest.raises(TypeError, match="'joined' of 'x' holds a category, but held a date"):
        model(TABLE.assign(joined="2020-01-01"), EDGES)
    with pytest.raises(TypeError, match="fitted on a table"):
        model(torch.rand(150, 8), EDGES)


def test_graphs_whose_tables_disagree_are_refused():
    def graph(table):
        return Data(table, EDGES, num_nodes=150)

    for other, message in [
        (graph(TABLE.drop(columns="age")), "Only some graphs have the column 'age'"),
        (graph(TABLE.assign(age="old")), "'age' of 'x' holds a number in one graph"),
        (graph(torch.rand(150, 8)), "Only some graphs have a DataFrame"),
        (Batch.from_data_list([Data(TABLE, EDGES[:, :1], num_nodes=99)]), "num_nodes=len"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            LowRankEmbedding(8).fit([DATA, other])


def test_a_failed_first_fit_on_a_table_leaves_no_trace(monkeypatch):
    model = propagation()
    monkeypatch.setattr(Triplets, "loss", None)
    with pytest.raises(TypeError):
        model.fit(DATA)
    assert_close(model.state_dict(), propagation().state_dict(), atol=0, rtol=0)


def test_an_optimiser_may_be_made_before_the_loader():
    model = propagation()
    optimizer = torch.optim.Adam(model.parameters())
    (batch,) = model.loader(DATA)
    before = model.words.weight.detach().clone()
    model.loss(batch).backward()
    optimizer.step()
    assert len(before) > 8 and not torch.equal(model.words.weight[8:], before[8:])


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize("marks", [0, 1, 100])
def test_numbers_as_text_are_refused_and_both_ways_out_work(marks, dtype):
    amounts = pandas.DataFrame({"c": np.where(np.arange(150) < marks, np.nan, np.arange(150) // 3)})
    text = amounts.map(lambda value: "?" if value != value else f"{value:05.0f}").astype(dtype)
    with pytest.raises(TypeError, match=r"'c' of 'x' holds numbers as text.*astype\('category'\)"):
        embed(low_rank, text)
    read = text.apply(pandas.to_numeric, errors="coerce")
    assert_close(embed(low_rank, read), embed(low_rank, amounts))
    model = low_rank().fit(text.astype("category"), EDGES)
    assert "00049" in Schema.from_tensor(model.table).categories["c"]
    assert torch.equal(model(text, EDGES), model(text.astype("category"), EDGES))


def test_the_advice_for_an_array_of_amounts_and_names_keeps_the_amounts():
    table = pandas.DataFrame({0: np.arange(150) / 4, 1: ["a", "b"] * 75})
    array = table.to_numpy().astype(str)
    for x in array, pandas.DataFrame(array):
        with pytest.raises(TypeError, match="to_numeric"):
            embed(low_rank, x)
    x[0] = pandas.to_numeric(x[0])
    assert_close(embed(low_rank, x), embed(low_rank, table))


@both_models
def test_a_column_without_a_value_in_the_fit_is_ignored_later(make):
    table = TABLE.assign(plan=None)
    model = make().fit(table, EDGES)
    for values in TABLE["plan"], TABLE["joined"], TABLE["amount"]:
        assert torch.equal(model(table.assign(plan=values), EDGES), model(table, EDGES))


def test_periods_may_be_objects():
    periods = TABLE["joined"].dt.to_period("M")
    expected = embed(low_rank, periods.dt.to_timestamp().to_frame())
    objects = periods.astype(object)
    for column in periods, objects, objects.where(periods.notna(), None):
        assert_close(embed(low_rank, column.to_frame()), expected)


@pytest.mark.parametrize("counts", [False, True])
def test_a_table_of_words_equals_its_array(counts):
    x = planted_graph().x.clamp(max=1) * (1 + counts * torch.rand(150, 40))
    x[0, 1], x[:, 2] = -9999, x[:, 2] * torch.rand(150)
    model = low_rank().fit(pandas.DataFrame(x.numpy()).rename(columns="{:02}".format), EDGES)
    assert (~model.is_word).nonzero().tolist() == ([] if counts else [[2]])
    assert_close(model.projection, low_rank().fit(x, EDGES).projection, atol=1e-3, rtol=0)


def test_a_view_of_the_word_table_may_be_alive_while_it_grows():
    model = propagation()
    view = model.words.weight[:4]
    (batch,) = model.loader(DATA)
    model.loss(batch).backward()
    assert model.words.weight.grad[8:].any() and len(view) == 4
    model = propagation()
    view = model.words.weight[:4]
    assert torch.equal(model.fit_transform(DATA), propagation().fit_transform(DATA))


@both_models
def test_a_state_loaded_in_inference_mode_can_be_fitted_further(make):
    state, model, expected = stored(make().fit(DATA)), make(), make()
    expected.load_state_dict(state)
    with torch.inference_mode():
        model.load_state_dict(state)
    assert torch.equal(model.fit_transform(DATA), expected.fit_transform(DATA))
