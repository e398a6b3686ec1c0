"""Neither model depends on a unit, and both keep the size of a measurement."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.embedding.described import describe
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import read_edges
from tests.embedding import oracle
from tests.embedding.planted import planted_graph


def low_rank(x, *graph):
    return LowRankEmbedding(100).fit(x, *graph)(x, *graph)


def thesis(x, *graph):
    return LowRankEmbedding(8, readout="thesis").fit(x, *graph)(x, *graph)


def propagation(x, *graph, **options):
    model = EmbeddingPropagation(150, 0 if x is None else x.size(1), 16, seed=0, **options)
    return model.double().fit(x, *graph, epochs=3)(x, *graph, inductive=True)


def counting_propagation(x, *graph):
    return propagation(x, *graph, word_counts=True)


MODELS = [low_rank, thesis, propagation, counting_propagation]


def assert_alike(actual, expected):
    oracle.assert_same_geometry(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-60, 1e-3, 1e60])
@pytest.mark.parametrize("words", [True, False])
@pytest.mark.parametrize("embed", [low_rank, propagation])
def test_the_unit_of_the_weights_changes_nothing(embed, words, unit, device):
    data = planted_graph().to(device)
    x, weight = data.x if words else None, torch.rand(data.num_edges).double().to(device)
    expected = embed(x, data.edge_index, weight)
    assert_close(embed(x, data.edge_index, weight * unit), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("words", [0, 40])
@pytest.mark.parametrize("embed", MODELS)
def test_the_unit_and_the_origin_of_a_measurement_change_nothing(embed, words, sparse, device):
    data, measured = planted_graph(), torch.randn(150, 3).double()
    measured[:5, 0] = 0  # Sparse input does not store these.
    changed = measured * torch.tensor([1e6, 1e-6, 60]) + torch.tensor([0, 1, 1.7e9])
    x, other = (torch.cat([data.x[:, :words], each], 1) for each in (measured, changed))
    other, edge_index = (other.to_sparse() if sparse else other), data.edge_index.to(device)
    assert_alike(embed(other.to(device), edge_index), embed(x.to(device), edge_index))


@pytest.mark.parametrize("unit", [1e-4, 0.5, 3, 9, 777.7])
@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("embed", MODELS)
def test_the_unit_of_a_word_changes_nothing(embed, counts, unit):
    data = planted_graph()
    x = (data.x if counts else data.x > 0).double()
    other = torch.cat([x[:, :1] * unit, x[:, 1:]], 1)
    assert_alike(embed(other, data.edge_index), embed(x, data.edge_index))


@pytest.mark.parametrize("width", [3, 40])  # measurements, and words
@pytest.mark.parametrize("embed", MODELS)
def test_a_unit_whose_inverse_overflows_changes_nothing(embed, width):
    data = planted_graph()
    x = data.x[:, :width]
    faint = torch.cat([x[:, :1] * 2.0**-140, x[:, 1:]], 1)
    assert_close(embed(faint, data.edge_index), embed(x, data.edge_index), atol=1e-3, rtol=0)


def test_the_scales_of_all_words_and_rows_together_change_only_the_total(device):
    data = planted_graph()
    x, edge_index = data.x.double().to(device), data.edge_index.to(device)
    rows, columns = (torch.randn(size).exp().to(device) for size in ((150, 1), 40))
    graph = undirected_adjacency(read_edges(edge_index, None, 150), x.dtype)
    scaled, plain = (
        describe(each, graph, 8).features.to_dense() for each in (x * rows * columns, x)
    )
    assert_close(scaled[:, :-1], plain[:, :-1], atol=1e-4, rtol=0)
    total = oracle.total_of_words(x * rows) / ((x > 0).sum().cpu() / 150) ** 0.5
    assert_close(scaled[:, -1:].cpu(), total, atol=1e-4, rtol=0)


def test_the_unit_of_a_word_that_the_fit_never_saw_changes_nothing():
    data = planted_graph()
    model = LowRankEmbedding(8).fit(data.x * (torch.arange(40) > 0), data.edge_index)
    assert_close(model(data.x * torch.tensor([50] + [1] * 39), data.edge_index), model(data))


@pytest.mark.parametrize(
    ("dtype", "origin"),
    [
        (torch.int32, 1_700_000_000),
        (torch.int32, 16_000_000),
        (torch.int64, -1_700_000_000_000),
        (torch.float64, 4e12),
    ],
)
@pytest.mark.parametrize("words", [0, 40])
@pytest.mark.parametrize("embed", MODELS)
def test_a_timestamp_keeps_its_last_digit(embed, words, dtype, origin, device):
    data = planted_graph().to(device)
    # A mean of 2.5 is exact at every origin.
    ticks = torch.stack([1 + torch.randperm(150) % 2 * 3, 2 + torch.randperm(150) % 2], 1)
    bag, ticks = data.x[:, :words].to(dtype), ticks.to(device, dtype)
    expected = embed(torch.cat([bag, ticks], 1).double(), data.edge_index)
    x = torch.cat([bag, ticks + origin], 1)
    for form in x, x.to_sparse_csr():
        assert_alike(embed(form, data.edge_index).double(), expected)


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64])
@pytest.mark.parametrize("embed", MODELS)
def test_an_unsigned_timestamp_keeps_its_last_digit(embed, dtype):
    x, edge_index = 1_700_000_000 + torch.randint(50, (150, 3)), planted_graph().edge_index
    assert_alike(embed(x.to(dtype), edge_index), embed(x, edge_index))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_raw_columns_may_have_a_large_offset(dtype):
    x = (torch.randn(150, 3) @ torch.randn(3, 400) * 9).to(dtype)
    model, edge_index = LowRankEmbedding(6, attributes="raw"), planted_graph().edge_index
    first, second = (model.fit(each, edge_index)(each, edge_index) for each in (x, x + 10**9))
    assert first.dtype == second.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(second, first, atol=1e-4, rtol=0)


@pytest.mark.parametrize("step", [1, -1])
def test_a_stream_may_mix_small_and_large_integers(step):
    graphs = [planted_graph(30, seed=seed) for seed in range(3)][::step]
    for graph, most in zip(graphs[::step], (9, 9_000, 20_000), strict=True):
        graph.x = torch.randint(most, (30, 3))
    exact = [Data(graph.x.double(), graph.edge_index) for graph in graphs]
    model, expected = LowRankEmbedding(16).fit(graphs), LowRankEmbedding(16).fit(exact)
    assert_close(model(graphs[1]), expected(exact[1]).float(), atol=1e-3, rtol=0)


def test_words_beside_measurements_equal_the_dense_formula(device):
    data, measured = planted_graph(), torch.randn(150, 2).double() * 9 + 2000
    words_a_node = (data.x > 0).sum() / 150
    data.x *= 1 + torch.rand(150, 40)  # Among flags, the next column would be a measurement.
    data.x[:, 0] *= (1.6 * torch.randn(150).sign()).exp() * torch.randn(150).sign()
    others = torch.cat([oracle.standardised(measured), oracle.total_of_words(data.x)], 1)
    parts = oracle.automatic_words(data.x), others / words_a_node**0.5
    a = oracle.undirected(data.edge_index, None, 150)
    expected = oracle.low_rank_embedding(torch.cat(parts, 1), a, 30, weighted=True)
    graph = torch.cat([data.x, measured], 1).to(device), data.edge_index.to(device)
    assert_alike(LowRankEmbedding(60).fit(*graph)(*graph), expected)


@pytest.mark.parametrize("density", [1, 0.4])
@pytest.mark.parametrize("make", [LowRankEmbedding, lambda: EmbeddingPropagation(150, 8)])
def test_readings_four_times_as_large_embed_elsewhere(make, density):
    x, edge_index = torch.rand(150, 8) * (torch.rand(150, 8) < density), planted_graph().edge_index
    x[0] = torch.rand(8) / 4
    model, larger = make().fit(x, edge_index), torch.cat([4 * x[:1], x[1:]])
    z = model(x, edge_index)
    assert (model(larger, edge_index)[0] - z[0]).norm() > 0.3 * torch.pdist(z).median()


@pytest.mark.parametrize("embed", MODELS)
def test_a_constant_column_changes_nothing(embed):
    x, edge_index = torch.randn(150, 4).double(), planted_graph().edge_index
    first, second = (torch.cat([x, x.new_full((150, 1), value)], 1) for value in (0.1, 3e7))
    assert_alike(embed(first, edge_index), embed(second, edge_index))


@pytest.mark.parametrize("faint", [1e-37, 1e-42])
@pytest.mark.parametrize("words", [True, False])
@pytest.mark.parametrize("make", [LowRankEmbedding, EmbeddingPropagation])
def test_an_outlier_under_a_gaussian_kernel_keeps_its_neighbours(make, words, faint, device):
    data = planted_graph().to(device)
    x, is_faint = data.x if words else None, (data.edge_index == 5).any(0)
    sizes = (16,) if make is LowRankEmbedding else (150, 40 * words, 16)
    options = {} if make is LowRankEmbedding else {"epochs": 3}

    def embed(weight):
        graph = x, data.edge_index, torch.where(is_faint, weight, 1.0)
        return make(*sizes, seed=0).fit(*graph, **options)(*graph)

    out, expected = embed(faint), embed(1e-28)
    assert out.isfinite().all()
    assert_close(out, expected, atol=0.05, rtol=0)
