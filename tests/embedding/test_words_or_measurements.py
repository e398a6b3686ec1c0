"""How far a column is read as a word, and that no single column decides it for the others."""

import numpy as np
import pandas
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.embedding import attributes
from tests.embedding import oracle
from tests.embedding.planted import planted_graph
from tests.embedding.test_wild_and_missing import own_features

EDGES = planted_graph().edge_index


def flags(width, density=0.1, nodes=150):
    """Each column has exactly this density."""
    return (torch.rand(nodes, width).argsort(0) < round(density * nodes)).double()


def word_share(x):
    return LowRankEmbedding(4).fit(x, EDGES).word_share


@pytest.mark.parametrize("kind", [np.asarray, pandas.DataFrame])
@pytest.mark.parametrize("width", [24, 31, 32, 300])
@pytest.mark.parametrize("signal", [0.85, 0.3, "gap"])
def test_one_telling_column_counts_among_any_number_of_flags(signal, width, kind):
    linear_model = pytest.importorskip("sklearn.linear_model")
    random, y = np.random.default_rng(0), np.arange(2000) % 2
    x = (random.random((2000, width)) < 0.1).astype("float32")
    tells = random.random(2000) < (1 if signal == "gap" else signal)
    x[:, 0] = tells * random.normal(30 + 30 * y, 5)
    if signal == "gap":
        x[:, 0] = np.where(y, np.nan, random.random(2000) < 0.5)
    z = LowRankEmbedding(128).fit_transform(kind(x), random.integers(2000, size=(2, 6000)))
    z, y = z.numpy()[tells], y[tells]
    assert linear_model.LogisticRegression().fit(z[::3], y[::3]).score(z[1::3], y[1::3]) > 0.9


@pytest.mark.parametrize(("width", "share"), [(16, 0), (20, 0.25), (31, 15 / 16), (32, 1)])
def test_flags_become_words_as_they_become_many(width, share):
    assert word_share(flags(width)).tolist() == pytest.approx([share] * width)


@pytest.mark.parametrize(("density", "share"), [(0.5, 1), (0.6, 0.6), (0.76, 0)])
def test_a_word_becomes_a_measurement_as_it_becomes_common(density, share):
    found = word_share(torch.cat([flags(1, density), flags(40)], 1))
    assert found.tolist() == pytest.approx([share] + [1] * 40)


@pytest.mark.parametrize(("amounts", "share"), [(18, 0), (20, 2 / 3), (24, 1)])
def test_amounts_beside_flags_become_words_as_they_become_many(amounts, share):
    found = word_share(torch.cat([flags(amounts) * torch.rand(150, amounts), flags(40)], 1))
    assert found.tolist() == pytest.approx([share] * amounts + [1] * 40)


@pytest.mark.parametrize(("dense", "share"), [(40, 1), (50, 0.6), (80, 0)])
def test_flags_become_measurements_among_more_dense_columns(dense, share):
    found = word_share(torch.cat([torch.rand(150, dense), flags(40)], 1))
    assert found.tolist() == pytest.approx([0] * dense + [share] * 40)


@pytest.mark.parametrize("empty", [0, torch.nan])
def test_empty_columns_do_not_make_a_bag(empty):
    assert not word_share(torch.cat([flags(12), torch.full((150, 30), empty)], 1)).any()


def zipf_flags(nodes):
    return (torch.rand(nodes, 800) < 2 / torch.arange(5, 805)).float()


def test_wild_cells_among_rare_words_leave_an_amount_measured():
    x = zipf_flags(2000).masked_fill(torch.rand(2000, 800) < 1e-3, -9999)
    x[:, 0] = (torch.rand(2000) < 0.3) * (20 + 50 * torch.rand(2000))
    assert LowRankEmbedding(4).fit(x, EDGES).word_share[0] == 0


def test_the_commonest_words_of_normalised_rows_stay_words():
    x = torch.nn.functional.normalize(zipf_flags(2000), p=1)
    assert LowRankEmbedding(4).fit(x, EDGES).word_share.min() == 1


def test_common_words_that_are_measured_do_not_drown_the_rest():
    words, counts = zipf_flags(2000), torch.randint(1, 6, (2000, 8)) * (torch.rand(2000, 8) < 0.6)
    found = own_features(torch.cat([counts, words], 1), EDGES).var(0)
    assert found[:8].sum() < 0.4 * found[8:].sum()


def test_dense_input_with_some_flags_stays_dense(monkeypatch):
    x = torch.cat([flags(40), torch.randn(150, 50).relu() + flags(50, 0.98)], 1)
    expected = LowRankEmbedding(8).fit_transform(x.to_sparse(), EDGES)
    sizes, sparsified = [], attributes.sparsified
    monkeypatch.setattr(
        attributes, "sparsified", lambda x, **k: sizes.append(x.shape[1]) or sparsified(x, **k)
    )
    assert_close(LowRankEmbedding(8).fit_transform(x, EDGES), expected)
    assert sizes == [40]


def test_wild_values_do_not_turn_a_flag_into_an_amount():
    x = flags(40)
    x[:3, :5] = torch.tensor([[-9999], [1e30], [9999]])
    assert word_share(x).tolist() == [1] * 40


@pytest.mark.parametrize("sparse", [False, True])
def test_a_half_word_equals_the_dense_formula(sparse, device, kernel):
    x = flags(24, 0.2)
    peers = (x.sum() / 150 * 24) ** 0.5
    measured = (0.8**0.5 + (1 - 0.8**0.5) * 0.2**12) ** 0.5 * oracle.standardised(x)
    columns = (
        oracle.automatic_words(x) + measured / peers**0.5,
        oracle.total_of_words(x) / peers**0.5,
    )
    a = oracle.undirected(EDGES, None, 150)
    expected = oracle.low_rank_embedding(torch.cat(columns, 1), a, 20, weighted=True)
    given = (x.to_sparse() if sparse else x).to(device)
    found = LowRankEmbedding(40).fit_transform(given, EDGES.to(device))
    oracle.assert_same_geometry(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "make", [lambda _: LowRankEmbedding(128), lambda x: EmbeddingPropagation(*x.shape, 32, seed=0)]
)
def test_one_more_column_never_changes_much(make):
    x = flags(34, 0.2).float()

    def distances(width):
        z = make(x[:, :width]).fit_transform(x[:, :width], EDGES)
        return torch.pdist(z) / torch.pdist(z).mean()

    steps = torch.stack([distances(width) for width in range(13, 35)]).diff(dim=0).abs().mean(1)
    assert steps.max() < 2 * steps.median()


def test_the_batching_does_not_change_the_reading():
    graphs = [
        Data(torch.cat([flags(20) * torch.randint(1, 6, (150, 20)), flags(8)], 1), EDGES)
        for _ in range(3)
    ]
    graphs[0].x[:, :10] *= 2  # Its least entries are not those of the union.
    expected = LowRankEmbedding(16).fit(Batch.from_data_list(graphs)).state_dict()
    assert 0 < expected["word_share"].min() < expected["word_share"].max() < 1
    assert_close(LowRankEmbedding(16).fit(graphs).state_dict(), expected, atol=1e-5, rtol=1e-6)


def test_a_small_graph_embeds_as_in_a_larger_one():
    """With fewer entries than columns, a call cuts the fitted state down."""
    x = torch.cat([flags(1, 0.7) * torch.rand(150, 1), flags(24)], 1)
    model, edge = LowRankEmbedding(16).fit(x, EDGES), torch.tensor([[0], [1]])
    assert_close(model(x[:2].to_sparse(), edge), model(x, edge)[:2])
