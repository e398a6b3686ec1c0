import io
import weakref

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import Planetoid
from torch_geometric.loader import DataLoader, PrefetchLoader
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_mer import LowRankEmbedding
from pyg_mer.embedding.low_rank.model import READOUTS
from tests.embedding import oracle
from tests.embedding.oracle import assert_same_geometry
from tests.embedding.planted import centroid_accuracy, planted_graph
from tests.embedding.rounding import medium_precision
from tests.graphs import FORMATS, KINDS, in_format, random_graph


def embed(*graph, dim=8, **options):
    return LowRankEmbedding(dim, **options).fit(*graph)(*graph)


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_dense_formula(kind, readout, device, kernel):
    edge_index, weight = random_graph(kind, 20, 30, device=device)
    a = oracle.undirected(edge_index, weight, 20)
    real, counts = torch.randn(20, 9).double(), torch.poisson(torch.ones(20, 9) / 2).double()
    for x, attributes, f in [
        (real, "words", oracle.prepared(real, idf=False)),
        (counts, "words", oracle.prepared(counts, idf=True)),
        (real, "auto", oracle.standardised(real)),
        (real, "raw", real),
    ]:
        if readout == "thesis":
            expected = oracle.thesis_embedding(f, a, 4)
        else:
            expected = oracle.low_rank_embedding(f, a, 4, weighted=readout == "weighted")
        actual = embed(x.to(device), edge_index, weight, readout=readout, attributes=attributes)
        assert_same_geometry(actual, expected)


# The iteration runs on the square of a narrow matrix, by columns, and by rows for a wide one.
@pytest.mark.parametrize("width", [60, 170, 400])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float32, 1e-4)])
def test_randomised_svd_finds_the_leading_directions(width, dtype, tolerance, device):
    x = (torch.randn(90, 4) @ torch.randn(4, width) + torch.randn(90, width) / 4).to(dtype)
    edge_index, _ = random_graph("directed", 90, 200, device=device)
    a = oracle.undirected(edge_index, None, 90)
    expected = oracle.low_rank_embedding(oracle.standardised(x), a, 4, weighted=False, hops=2)
    actual = embed(x.to(device), edge_index, readout="plain", num_hops=2)
    assert_same_geometry(actual.double(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("width", [40, 300, 700])
def test_rank_is_found_whatever_precision_torch_is_allowed(width, device):
    x = (torch.randn(300, 10) @ torch.randn(10, width)).to(device)
    edge_index = random_graph("directed", 300, 900, device=device)[0]
    linear = {"dim": 64, "attributes": "raw"}  # Compressing the columns would raise their rank.
    expected = embed(x, edge_index, **linear)
    with medium_precision():
        assert embed(x, edge_index, nonlinear=False, **linear).any(0).sum() == 20
        assert_close(embed(x, edge_index, **linear), expected, atol=2e-3, rtol=0)


def test_z_stretches_the_attributes_that_neighbours_share():
    data = planted_graph(300, 120)
    scores = {
        readout: centroid_accuracy(
            embed(data.x, data.edge_index, dim=128, readout=readout)[:, :64], data.y
        )
        for readout in ("weighted", "plain")
    }
    assert scores["weighted"] > max(scores["plain"] + 0.05, 0.85)


@pytest.mark.parametrize("name", FORMATS)
def test_every_graph_format_agrees(name, device):
    x = torch.randn(12, 5, dtype=torch.float64, device=device)
    graph = random_graph("duplicated", device=device)
    assert_close(embed(x, *in_format(name, *graph, 12)), embed(x, *graph))


@pytest.mark.parametrize("attributes", ["words", "measured"])
def test_every_attribute_format_agrees(attributes, device):
    data = planted_graph(40, 30).to(device)
    x = data.x + (torch.rand_like(data.x) < 0.2)  # dense enough to be kept dense
    row, col = x.nonzero().T
    repeated = torch.sparse_coo_tensor(torch.stack([row, col]).repeat(1, 2), x[row, col].repeat(2))
    forms = [x.to_sparse(), x.to_sparse_csr(), x.to_sparse_csc(), repeated, x.long(), x.half()]
    forms += [x * 1e25, normalize(x, p=1) if attributes == "words" else x + 100]
    forms += [SparseTensor.from_dense(x)] if WITH_TORCH_SPARSE else []
    expected = embed(x, data.edge_index, attributes=attributes)
    for form in forms:
        actual = embed(form, data.edge_index, attributes=attributes)
        assert_close(actual, expected, atol=1e-3, rtol=0)


def test_sparse_input_too_large_to_be_dense():
    size = 200_000
    nodes = torch.arange(size)
    x = torch.sparse_coo_tensor(torch.stack([nodes, nodes % 50]), torch.ones(size), (size, size))
    out = embed(x, torch.stack([nodes, nodes.roll(50)]), dim=4, num_hops=1)
    assert out.shape == (size, 4)
    assert_close(out[50:100], out[:50])
    assert out.std(0).min() > 0.1


def test_empty_columns_change_nothing_and_are_not_stored(device):
    data, width = planted_graph().to(device), 10**6
    row, col = data.x.nonzero().T
    entries = torch.stack([row, col * 9973])
    hashed = torch.sparse_coo_tensor(entries, data.x[row, col], (150, width))
    model = LowRankEmbedding(8).fit(hashed, data.edge_index)
    assert model.projection.shape == (41, 4)  # The last row is for the total.
    assert_close(model(hashed, data.edge_index), embed(data.x, data.edge_index))


def test_a_word_that_the_fit_never_saw_adds_no_direction():
    data = planted_graph()
    x = torch.cat([torch.zeros(150, 1), data.x], 1)
    model = LowRankEmbedding(8).fit(x, data.edge_index)
    probes = torch.zeros(2, 41)
    probes[0, 0] = 1
    assert_close(*model(probes, data.edge_index[:, :0]))


@pytest.mark.parametrize(("dim", "words"), [(8, 40), (8, 600), (96, 40)])
@pytest.mark.parametrize("readout", READOUTS)
def test_loader_equals_union(readout, dim, words, device):
    graphs = [planted_graph(30 + 9 * seed, words, seed) for seed in range(5)]
    for graph in graphs:
        graph.x = torch.cat([graph.x.double(), 50 + torch.randn(graph.num_nodes, 1)], 1)
        graph.edge_weight = torch.rand(graph.num_edges).double()
    union = Batch.from_data_list(graphs)
    expected = LowRankEmbedding(dim, readout=readout).fit(
        union.x, union.edge_index, union.edge_weight
    )
    for source in graphs, DataLoader(graphs, 2, shuffle=True), union.clone().to(device):
        model = LowRankEmbedding(dim, readout=readout).to(device).fit(source)
        assert_close(model.cpu().state_dict(), expected.state_dict(), atol=1e-5, rtol=0)
    assert graphs[0].x.is_cpu


def test_a_stream_is_not_held():
    edges, most = [], []

    class Stream:
        def __iter__(self):
            for seed in range(6):
                graph = planted_graph(20, seed=seed)
                edges.append(weakref.ref(graph.edge_index))
                most.append(sum(reference() is not None for reference in edges))
                yield graph

    LowRankEmbedding(96).fit(Stream())
    assert max(most) <= 3


def score_on_an_unseen_graph(seed, **options):
    seen, unseen = planted_graph(seed=seed), planted_graph(seed=seed + 1)
    model = LowRankEmbedding(32, **options).fit(seen)
    union = Batch.from_data_list([seen, unseen])
    out = model(union.x, union.edge_index)
    assert_close(out[150:], model(unseen.x, unseen.edge_index))
    return centroid_accuracy(out, union.y, test=slice(150, None))


def test_unseen_graphs_share_the_basis():
    assert score_on_an_unseen_graph(0, attributes="words") > 0.75
    assert sum(map(score_on_an_unseen_graph, range(0, 16, 2))) / 8 > 0.8


def test_relabelling_the_nodes_permutes_the_rows():
    data, order = planted_graph(), torch.randperm(150)
    x = data.x.double()
    assert_close(
        embed(x[order], order.argsort()[data.edge_index]), embed(x, data.edge_index)[order]
    )


def test_seed_decides_and_nothing_else_changes():
    data = planted_graph()
    graph = data.x.requires_grad_(), data.edge_index, torch.rand(data.num_edges)
    copies, state = [part.clone() for part in graph], torch.get_rng_state()
    first = embed(*graph)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(graph, copies, atol=0, rtol=0)
    torch.manual_seed(1)
    with torch.autocast("cpu"):
        assert torch.equal(embed(*graph), first)
    assert not torch.equal(embed(*graph, seed=1), first)


@pytest.mark.parametrize("readout", READOUTS)
def test_state_dict_loads_into_a_fresh_instance(readout, device):
    data, file = planted_graph().to(device), io.BytesIO()
    model = LowRankEmbedding(8, readout=readout).fit(data)
    torch.save(torch.nn.Sequential(model).state_dict(), file)
    file.seek(0)
    fresh = torch.nn.Sequential(LowRankEmbedding(8, readout=readout))
    fresh.load_state_dict(torch.load(file, weights_only=True))
    assert_close(fresh[0](data.x, data.edge_index), model(data.x, data.edge_index))


def test_state_dict_of_the_first_release_keeps_its_meaning():
    state = {
        "column_weight": [3.0, 4.0],
        "mean": [0.5, 0.5],
        "projection": [[1.0], [2.0]],
        "length": [2.0, 0.5],
    }
    model = LowRankEmbedding(2)
    model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    out = model(torch.tensor([[1.0, 1], [1, 0]]), torch.tensor([[0], [1]]))
    assert_close(out, torch.tensor([[0.35, 0.2], [-0.25, 0.2]]))


DEGENERATE = {
    "ones": lambda x: torch.ones_like(x),
    "zeros": lambda x: torch.zeros_like(x),
    "sparse zeros": lambda x: torch.zeros_like(x).to_sparse(),
    "constant column": lambda x: torch.cat([x, torch.ones(len(x), 1)], 1),
    "duplicate columns": lambda x: x.repeat(1, 30),
    "empty rows": lambda x: x * (torch.arange(len(x)) % 2)[:, None],
    "one column": lambda x: x[:, :1],
}


@pytest.mark.filterwarnings("ignore:The rows of")
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_input_gives_finite_output_of_full_width(name, device):
    x = DEGENERATE[name](torch.randn(12, 5)).to(device)
    complete = torch.ones(12, 12).nonzero().T
    for edge_index in random_graph("directed")[0], complete, complete[:, :0]:
        for options in {}, {"readout": "thesis"}, {"penalty": "frobenius"}:
            out = embed(x, edge_index.to(device), dim=65, **options)
            assert out.shape == (12, 65)
            assert out.isfinite().all()


@pytest.mark.filterwarnings("ignore:The rows of")
def test_one_node_and_none():
    x, edge_index = torch.rand(1, 3), torch.zeros(2, 0, dtype=torch.long)
    model = LowRankEmbedding(6).fit(x, edge_index)
    assert_close(model(x, edge_index), torch.zeros(1, 6))
    assert model(x[:0], edge_index).shape == (0, 6)


def test_bad_input_is_named():
    x, edge_index = torch.rand(12, 5), random_graph("directed")[0]
    model = LowRankEmbedding(8)
    assert repr(model) == "LowRankEmbedding(8, readout='weighted')"
    with pytest.raises(ValueError, match="not fitted"):
        model(x, edge_index)
    expected = model.fit(x, edge_index)(x, edge_index)
    with pytest.raises(ValueError, match="4 columns but the model was fitted on 5"):
        model(x[:, :4], edge_index)
    for call in model, model.fit:
        with pytest.raises(ValueError, match="infinite value in column 0"):
            call(x / 0, edge_index)
        with pytest.raises(IndexError, match="names node"):
            call(x[:5], edge_index)
    graphs = [Data(x, edge_index), Data(x[:, :4], edge_index)]
    for source, error, message in [
        (graphs, ValueError, "4 columns but the first graph has 5"),
        (iter(graphs), TypeError, "read several times"),
        ([], ValueError, "no graphs"),
        ([x], TypeError, "must yield PyG Data"),
        ([Data(edge_index=edge_index, num_nodes=12)], ValueError, "Fit on one graph"),
        (Data(x), ValueError, "needs 'edge_index'"),
        (Data(x[:0], edge_index[:, :0]), ValueError, "no nodes"),
        (x, TypeError, "'edge_index' is missing"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(source)
    assert_close(model(x, edge_index), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "embedding_dim": 1,
        "readout": "z",
        "attributes": "text",
        "nonlinear": "relu",
        "seed": -1,
        "num_hops": 0,
        "penalty": "l1",
        "penalty_weight": 0,
    }.items(),
)
def test_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        LowRankEmbedding(**{name: value})


def test_cora(data_root):
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = Planetoid(data_root / "Planetoid", "Cora")[0]
    forms = data.x, normalize(data.x, p=1)
    words = (embed(x, data.edge_index, dim=512, attributes="words") for x in forms)
    assert_close(*words, atol=0.05, rtol=0)
    for out in (embed(x, data.edge_index, dim=512) for x in forms):
        train, test = (
            (out[m].numpy(), data.y[m].numpy()) for m in (data.train_mask, data.test_mask)
        )
        assert linear_model.LogisticRegression().fit(*train).score(*test) > 0.81


def test_words_that_differ_only_in_their_total_are_pointed_out():
    x, edge_index = torch.arange(1.0, 13)[:, None], random_graph("directed")[0]
    with pytest.warns(UserWarning, match="attributes='measured'") as caught:
        embed(x, edge_index, attributes="words")
    assert caught[0].filename == __file__
    assert len(embed(x, edge_index, attributes="measured").unique(dim=0)) == 12


@pytest.mark.parametrize("width", [5, 60])
def test_raw_attributes_that_overflow_are_named(width):
    with pytest.raises(ValueError, match="overflow"):
        embed(torch.randn(12, width) * 1e30, random_graph("directed")[0], attributes="raw")


def test_a_loader_that_drops_graphs_is_refused():
    with pytest.raises(ValueError, match="drop_last"):
        LowRankEmbedding(8).fit(DataLoader([planted_graph(20)] * 3, 2, drop_last=True))


def test_a_batch_sampler_that_drops_graphs_is_refused():
    batches = torch.utils.data.BatchSampler(range(3), 2, drop_last=True)
    loader = DataLoader([planted_graph(20)] * 3, batch_sampler=batches)
    for source in loader, PrefetchLoader(loader, "cpu"):
        with pytest.raises(ValueError, match="drop_last"):
            LowRankEmbedding(8).fit(source)


@pytest.mark.parametrize(
    "sampler",
    [
        torch.utils.data.RandomSampler(range(3), replacement=True),
        torch.utils.data.RandomSampler(range(3), num_samples=2),
        torch.utils.data.WeightedRandomSampler([1, 1, 2], 3),
    ],
)
def test_a_sampler_that_draws_other_graphs_in_each_pass_is_refused(sampler):
    graphs = [planted_graph(20)] * 3
    with pytest.raises(ValueError, match="other graphs each time"):
        LowRankEmbedding(8).fit(DataLoader(graphs, 2, sampler=sampler))
    same_two = DataLoader(graphs, 2, sampler=torch.utils.data.RandomSampler(range(2)))
    assert LowRankEmbedding(8).fit(same_two)(graphs[0]).shape == (20, 8)


@pytest.mark.parametrize("name", ["sampler", "batch_sampler"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_sampler_that_repeats_or_drops_graphs_is_refused(drop_last, name):
    def fit(graphs, used):
        sampler = torch.utils.data.DistributedSampler(range(used), 2, 0, drop_last=drop_last)
        if name == "batch_sampler":
            sampler = torch.utils.data.BatchSampler(sampler, 2, drop_last=False)
        return LowRankEmbedding(8).fit(DataLoader(graphs, **{name: sampler}))

    graph = planted_graph(20)
    for unused in 0, 1:
        with pytest.raises(ValueError, match=r"Subset\(dataset, range\(rank"):
            fit([graph] * (3 + unused), 3)
        assert fit([graph] * (4 + unused), 4)(graph).shape == (20, 8)


@pytest.mark.parametrize("width", [0, 5, 60])
@pytest.mark.parametrize("readout", READOUTS)
def test_fit_transform_equals_a_fit_and_a_call(width, readout):
    x = (torch.rand(50, width) * (torch.rand(50, width) < 0.15)).double() if width else None
    graph = x, torch.randint(50, (2, 200)), torch.rand(200).double()
    model = LowRankEmbedding(16, readout=readout)
    expected = LowRankEmbedding(16, readout=readout).fit(*graph)(*graph)
    torch.testing.assert_close([model.fit_transform(*graph), model(*graph)], [expected] * 2)


def test_a_slight_correlation_between_whitened_attributes_changes_little():
    data = planted_graph()
    x = data.x.double()[:, :12]
    white = torch.linalg.svd(x - x.mean(0), full_matrices=False).U
    expected = embed(white, data.edge_index, dim=24, attributes="raw")
    change = 0.003 * white @ torch.randn(12, 12).double()
    for mixed in white + change, white - change:  # One of them leaves a faint Z.
        actual = embed(mixed, data.edge_index, dim=24, attributes="raw")
        assert_same_geometry(actual, expected, atol=0.1, rtol=0)
