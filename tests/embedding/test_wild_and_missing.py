"""Wild values, heavy tails, totals and gaps, in both models and in label propagation."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.embedding import gaps, quantiles
from pyg_mer.embedding.described import describe
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import read_edges
from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph


def low_rank(x, edge_index, **options):
    return LowRankEmbedding(32, **options).fit_transform(x, edge_index)


def propagation(x, edge_index, **options):
    model = EmbeddingPropagation(*x.shape, 32, seed=0, **options).to(x.dtype)
    return model.fit_transform(x, edge_index, epochs=20)[:, 16:]


def own_features(x, edge_index):
    dtype = getattr(x, "dtype", torch.float32)
    adjacency = undirected_adjacency(read_edges(edge_index, None, x.shape[0]), dtype)
    return describe(x, adjacency, 8).features.to_dense()


readers = pytest.mark.parametrize("read", [low_rank, propagation, own_features])


def measured_graph():
    data = planted_graph(600)
    data.x = torch.randn(600, 9) + 2 * torch.eye(3)[data.y].repeat(1, 3)
    return data


@readers
@pytest.mark.parametrize("wild", [-9999, 1e30])
def test_wild_measurements_change_little(read, wild, device):
    data = measured_graph()
    x = data.x.index_fill(0, torch.tensor(599), wild)
    x[range(590, 599), range(9)] = wild
    assert centroid_accuracy(read(x.to(device), data.edge_index.to(device)), data.y) > 0.95


@pytest.mark.parametrize("wild", [-9999, 1e30])
def test_a_few_wild_values_do_not_erase_a_rare_flag(wild):
    x = torch.zeros(3000, 1).double()
    x[:9], x[9:13] = 1, wild
    found = own_features(x, torch.randint(3000, (2, 3000)))
    assert_close(found, oracle.standardised(x))
    assert found[0] - found[-1] > 1.5


def test_values_far_from_a_tight_majority_stay_apart():
    x = torch.cat([torch.randn(600, 1) / 1000, torch.arange(10.0, 410)[:, None]])
    assert (own_features(x, torch.randint(1000, (2, 1000)))[600:, 0].diff() > 0).all()


@pytest.mark.parametrize("wild", [-9999, 1e12])
def test_wild_entries_among_words_count_like_ordinary_ones(wild, device):
    data = planted_graph(600).to(device)
    x, is_wild = (data.x > 0).float(), torch.rand_like(data.x) < 0.004
    tame, found = (own_features(x.masked_fill(is_wild, v), data.edge_index) for v in (1, wild))
    assert torch.cosine_similarity(found.abs(), tame.abs()).mean() > 0.99


@readers
def test_a_heavy_tail_does_not_hide_the_smaller_values(read):
    data = planted_graph(600)
    x = (data.y[:, None] + torch.randn(600, 4) / 3).exp() / torch.rand(600, 4).clamp(max=0.03) ** 3
    assert centroid_accuracy(read(x, data.edge_index), data.y) > 0.85


@pytest.mark.parametrize("columns", [31, 32, 200, 2000])
def test_the_total_of_sparse_amounts_counts_at_any_width(columns):
    linear_model = pytest.importorskip("sklearn.linear_model")
    y = torch.arange(1500) % 2
    x = (torch.rand(1500, columns) < 0.2) * (torch.rand(1500, columns) + 0.5) * (1 + 2 * y[:, None])
    z = LowRankEmbedding(128).fit_transform(x, torch.randint(1500, (2, 6000)))
    z, y = z.numpy(), y.numpy()
    assert linear_model.LogisticRegression().fit(z[:800], y[:800]).score(z[800:], y[800:]) > 0.9


def test_embedding_propagation_sees_the_total_too():
    data = planted_graph(600)
    x = (torch.rand(600, 40) < 0.2) * 10.0 ** data.y[:, None]
    assert centroid_accuracy(propagation(x, data.edge_index), data.y) > 0.9


@pytest.mark.parametrize("sparse", [False, True])
def test_gaps_equal_the_dense_formula(sparse, device, kernel, monkeypatch):
    monkeypatch.setattr(gaps, "FILLED_ENTRIES", 1)
    monkeypatch.setattr(gaps, "FEWEST_COLUMNS", 2)
    edge_index, x = planted_graph().edge_index[:, 30:], torch.randn(150, 5).double().exp()
    x[:, 1:][torch.rand(150, 4) < 0.3] = torch.nan
    values = oracle.filled(oracle.standardised(x), oracle.undirected(edge_index, None, 150))
    expected = torch.cat([values, x[:, 1:].isnan() / 2], 1) / 5**0.5
    given = (x.to_sparse() if sparse else x.clone()).to(device)
    assert_close(own_features(given, edge_index.to(device)).cpu(), expected)
    assert_close(given.to_dense().cpu(), x, equal_nan=True)


def test_the_gaps_among_words_get_the_neighbours_words(device):
    data = planted_graph()
    is_gap = torch.arange(150) % 4 == 0
    x = data.x.double().masked_fill(is_gap[:, None], torch.nan)
    words = torch.full_like(x, torch.nan)
    words[~is_gap] = oracle.automatic_words(x[~is_gap])
    expected = oracle.filled(words, oracle.undirected(data.edge_index, None, 150))
    found = own_features(x.to(device), data.edge_index.to(device))
    assert_close(found[:, :40].cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("attributes", ["auto", "words", "measured", "raw"])
@pytest.mark.parametrize("embed", [low_rank, propagation])
def test_nodes_without_features_are_placed_by_the_graph(embed, attributes, device):
    data = measured_graph()
    data.x[400:] = torch.nan
    z = embed(data.x.to(device), data.edge_index.to(device), attributes=attributes)
    assert centroid_accuracy(z, data.y, test=slice(400, None)) > 0.8


def test_that_a_value_is_missing_is_a_signal():
    y, x = torch.arange(300) % 3, torch.randn(300, 2)
    x[y == 1, 0], x[y == 2, 1] = torch.nan, torch.nan
    z = low_rank(x, torch.randint(300, (2, 900)), nonlinear=False)[:, :16]
    assert centroid_accuracy(z / z.std(0).clamp(min=1e-6), y, slice(150), slice(150, None)) > 0.9


@pytest.mark.filterwarnings("ignore:The rows of")
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("read", [low_rank, propagation])
def test_columns_and_graphs_without_any_value(read, width):
    data = planted_graph()
    x = data.x[:, :width].index_fill(1, torch.tensor(0), torch.nan)
    for each in x, x * torch.nan:
        assert read(each, data.edge_index).isfinite().all()


@readers
@pytest.mark.parametrize("sparse", [False, True])
def test_infinity_is_an_error_that_names_its_column(read, sparse):
    x = torch.rand(150, 5)
    x[0, 0], x[7, 3] = torch.nan, -torch.inf
    with pytest.raises(ValueError, match="infinite value in column 3"):
        read(x.to_sparse() if sparse else x, planted_graph().edge_index)


def damaged_graph(seed, words):
    data, generator = planted_graph(60, seed=seed), torch.Generator().manual_seed(seed)
    amounts = (3 * torch.randn(60, 3, generator=generator)).exp()
    x, draws = (
        torch.cat([data.x[:, :words], amounts], 1).double(),
        torch.rand(60, words + 3, generator=generator),
    )
    return Data(
        x.masked_fill(draws < 0.05, torch.nan).masked_fill(draws > 0.995, -9999), data.edge_index
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("words", [0, 40])
@pytest.mark.parametrize("embed", [low_rank, propagation])
def test_the_unit_of_a_column_changes_nothing(embed, words, seed):
    data = damaged_graph(seed, words)
    units = (8 * torch.randn(words + 3, dtype=torch.float64)).exp()
    first, second = (embed(x, data.edge_index) for x in (data.x, data.x * units))
    oracle.assert_same_geometry(first, second, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("words", [0, 40])
def test_the_batching_changes_nothing(words, counted, device, monkeypatch):
    graphs = [damaged_graph(seed, words) for seed in range(4)]
    union = Batch.from_data_list(graphs).to(device)
    expected = LowRankEmbedding(16).fit(union).state_dict()
    if counted:
        monkeypatch.setattr(quantiles, "SORTED_ENTRIES", 1)
    for source in graphs, [graphs[3], Batch.from_data_list(graphs[:3])]:
        found = LowRankEmbedding(16).to(device).fit(source).state_dict()
        assert_close(found, expected, atol=1e-5, rtol=1e-6)


def test_a_small_graph_with_gaps_embeds_as_in_a_larger_one():
    """With fewer entries than columns, a call cuts the fitted state down."""
    data = damaged_graph(0, 40)
    model, pair = LowRankEmbedding(16).fit(data), torch.zeros(2, 43).double()
    pair[0, [1, 41]], pair[1, [1, 5, 40, 41]] = torch.nan, 2
    edge = torch.tensor([[0], [1]])
    assert_close(model(pair.to_sparse(), edge), model(torch.cat([pair, data.x]), edge)[:2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("limit", [1, 2**24])
@pytest.mark.parametrize("streamed", [False, True])
def test_quantiles_are_exact(streamed, limit, dtype, device, kernel, monkeypatch):
    monkeypatch.setattr(quantiles, "SORTED_ENTRIES", limit)
    x = torch.randn(101, 5, dtype=dtype) * torch.tensor([1, 1e-30, 1e30, 3, 1])
    x[:, 3], x[:, 4], x[::3, 0] = x[:, 3].round() - 2, torch.nan, torch.nan
    parts = Passes(lambda: x.to(device).split(40), 5, dtype, device, streamed)
    columns = quantiles.Columns(parts, 101, 5)
    shares = 0, 0.5, 0.8, 1
    expected = torch.stack([x.double().nanquantile(q, 0, interpolation="lower") for q in shares])
    assert_close(columns.quantiles(shares).cpu(), expected, atol=0, rtol=0, equal_nan=True)


@readers
@pytest.mark.parametrize("measured", [0, 1])
@pytest.mark.parametrize("width", [5, 24, 40])
def test_the_largest_float_as_a_placeholder(read, width, measured):
    data = planted_graph()
    x = torch.cat([data.x[:, :width] / 100, torch.randn(150, measured)], 1)
    x[3, 2], x[9] = torch.finfo().max, torch.finfo().min
    assert read(x, data.edge_index).isfinite().all()


def test_embedding_propagation_passes_words_along_a_chain_of_nodes_without_any():
    data = planted_graph()
    chain = torch.tensor([[0, 150, 151], [150, 151, 152]])
    x = torch.cat([data.x, torch.full((3, 40), torch.nan)])
    assert propagation(x, torch.cat([data.edge_index, chain], 1))[152].any()


@pytest.mark.parametrize("sparse", [False, True])
def test_words_that_are_missing_together_share_one_flag(sparse, device):
    data, nodes = planted_graph(), torch.arange(150)
    x = (data.x > 0).double()
    x[nodes < 30, 10:20], x[nodes >= 130, 3], x[(nodes >= 20) & (nodes < 30), 30] = [torch.nan] * 3
    x[140:, 5] = torch.nan  # as many as in column 30, but on other nodes
    found = own_features((x.to_sparse() if sparse else x).to(device), data.edge_index.to(device))
    flags = found[:, 41:].cpu() * x.nanmean(0).sum().sqrt()
    expected = x[:, [10, 3, 30, 5]].isnan().double()
    assert_close(flags[:, :2], expected[:, :2])
    oracle.assert_same_geometry(flags, expected)


def test_scattered_gaps_among_words_weigh_as_much_as_one_word():
    data = planted_graph(num_words=100)
    x = data.x.masked_fill(torch.rand(150, 100) < 0.3, torch.nan)
    flags = own_features(x, data.edge_index)[:, 101:]
    words_a_node = x.sign().where(~x.isnan(), torch.nan).nanmean(0).sum()
    assert flags.size(1) == 32
    assert_close(flags.square().sum(1).mean(), 1 / words_a_node)


@pytest.mark.parametrize("sparse", [False, True])
def test_embedding_propagation_trains_on_gaps_filled_by_the_square_of_their_share(sparse):
    data = planted_graph()
    x, is_gap = torch.randn(150, 5).double(), torch.rand(150, 5) < torch.rand(150, 1)
    is_gap[:, 4] = False  # A column that is always known does not count.
    x[is_gap] = torch.nan
    model = EmbeddingPropagation(150, 5, 16, seed=0).double()
    (batch,) = model.loader(x.to_sparse() if sparse else x, data.edge_index)
    filled = oracle.filled(oracle.standardised(x), oracle.undirected(data.edge_index, None, 150))
    kept = (is_gap.sum(1, keepdim=True) / 4).square().where(is_gap, 1)
    assert_close(batch[1].labels.shares.to_dense()[:, :5], filled * kept / 5)
    model.readout = "own"
    z = model.fit_transform(x, data.edge_index, epochs=2)
    assert_close(z[:, 8:], torch.cat([filled, is_gap[:, :4] / 2], 1) / 5 @ model.words.weight)


def test_the_order_of_words_with_scattered_gaps_changes_nothing():
    data = planted_graph(num_words=100)
    x = data.x.double().masked_fill(torch.rand(150, 100) < 0.05, torch.nan)
    first, second = (own_features(each, data.edge_index) for each in (x, x.flip(1)))
    oracle.assert_same_geometry(first, second, atol=1e-5, rtol=0)
