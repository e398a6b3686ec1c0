import io

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_mer import EmbeddingPropagation
from pyg_mer.embedding.ep import defaults
from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph
from tests.graphs import FORMATS, KINDS, in_format, random_graph


def three_types(num_seen, device, readout="blended"):
    """A model and 12 nodes, of which some lack words or pictures and some have several."""
    x = torch.poisson(torch.ones(12, 7, dtype=torch.float64) / 2)
    x[[2, 11]] = 0
    owners = torch.tensor([9, 0, 0, 1, 3, 4, 4, 4, 6, 7, 10])
    pictures = torch.randn(11, 2, 3, dtype=torch.float64).to(device), owners.to(device)
    encoders = {"picture": torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh())}
    words = {"attributes": "words", "word_counts": True, "readout": readout}
    model = EmbeddingPropagation(num_seen, 7, 12, margin=0.3, encoders=encoders, **words)
    model.encoders["picture"](torch.zeros(1, 2, 3))  # Sets the width of its linear map.
    return model.to(device, torch.float64), x.to(device), pictures


def listed_labels(model, x, pictures):
    """For each type and node, the list of its labels' amounts and vectors."""
    ids, words = model.identities.weight.cpu(), model.words.weight.cpu()
    encoded = model.encoders["picture"](pictures[0]).cpu()
    return [
        [[(1, ids[v])] if v < len(ids) else [] for v in range(12)],
        [[(float(n), words[w]) for w, n in enumerate(x[v]) if n] for v in range(12)],
        [[(1, e) for e, u in zip(encoded, pictures[1], strict=True) if u == v] for v in range(12)],
    ]


def counted_pairs(batch, position):
    """The node ids of each anchor that counts for a label type, and of its negative sample."""
    ids, triplets = batch[0].labels.ids, batch[position]
    pairs = triplets.pairs if ids is None else ids[triplets.pairs]
    return pairs.T[triplets.weight > 0].tolist()


@pytest.mark.parametrize("batch_size", [12, 5])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "edgeless"])
def test_loss_and_gradients_equal_a_plain_loop(kind, batch_size, device, kernel):
    model, x, pictures = three_types(12, device)
    graph = random_graph(kind, device=device)
    a = oracle.undirected(*graph, 12)
    x = x.to_sparse() if kind in KINDS[::2] else x
    loader = model.loader(x, *graph, inputs={"picture": pictures}, batch_size=batch_size)
    drawn = list(loader)
    loss = 3 * sum(map(model.loss, drawn))

    expected = 0
    for position, labels in enumerate(listed_labels(model, x.to_dense(), pictures)):
        batches = [counted_pairs(batch, position) for batch in drawn]
        eligible = [
            v for v in range(12) if labels[v] and any(labels[u] for u in oracle.neighbors(a, v))
        ]
        assert sorted(v for batch in batches for v, _ in batch) == eligible
        assert all(u != v and labels[u] for batch in batches for v, u in batch)
        expected = expected + sum(oracle.margin_loss(labels, a, batch, 0.3) for batch in batches)
    assert_close(loss.cpu(), 3 * expected)
    parameters = list(model.parameters())
    gradients = [torch.autograd.grad(y, parameters) for y in (loss, 3 * expected)]
    assert_close(*gradients)


@pytest.mark.parametrize("readout", ["blended", "own"])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("inductive", [False, True])
def test_embedding_equals_a_plain_loop(inductive, include_self, readout, device):
    model, x, (values, owners) = three_types(9, device, readout)
    edge_index, weight = random_graph("disconnected", device=device)
    seen = {"picture": (values[owners < 9], owners[owners < 9])}
    model.fit(x[:9], edge_index[:, (edge_index < 9).all(0)], inputs=seen, epochs=2, progress=False)
    options = {"inductive": inductive, "include_self": include_self}
    out = model(x, edge_index, weight, inputs={"picture": (values, owners)}, **options).cpu()

    fitted = oracle.undirected(edge_index[:, (edge_index < 9).all(0)], None, 9)
    a = oracle.in_mean_units(oracle.undirected(edge_index, weight, 12), fitted)
    for labels, part in zip(
        listed_labels(model, x, (values, owners)), out.split(4, 1), strict=True
    ):
        for v in range(12):
            own = oracle.mean_label(labels, {v: 1})
            r = oracle.mean_label(labels, oracle.neighbors(a, v) | ({v: 1} if include_self else {}))
            choices = [r, own] if inductive or v >= 9 else [own, r]
            blends = readout == "blended" and not inductive and (v < 9 or include_self)
            if blends and own is not None and r is not None:
                choices = [(own + r) / 2]
            assert_close(part[v], next((c for c in choices if c is not None), part[v] * 0))


def test_negatives_are_uniform_over_the_other_nodes():
    ring = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
    loader = EmbeddingPropagation(4, embedding_dim=2).loader(None, ring)
    drawn = torch.stack([batch[0].pairs[1] for _ in range(600) for batch in loader])
    shares = torch.nn.functional.one_hot(drawn).float().mean(0)
    assert_close(shares, (1 - torch.eye(4)) / 3, atol=0.07, rtol=0)


def test_neighbour_sampling_is_bounded_and_unbiased(device):
    shares = torch.tensor([[0.5, 0.2, 0.2, 0.1], [0.9, 0.1, 0, 0], [0.1, 0.1, 0.1, 0.7]])
    matrix = shares.repeat(1000, 1)
    row, col = matrix.nonzero().T
    graph = torch.stack([row, col + 3000]).to(device), matrix[row, col].to(device)
    model = EmbeddingPropagation(3004, embedding_dim=2)
    ((triplets,),) = model.loader(None, *graph, num_neighbors=2, shuffle=False)
    assert triplets.neighbors.pattern.by_row.ptr.diff().max() == 2
    drawn = (triplets.neighbors @ (triplets.labels.ids[:, None] == graph[0][1, :4]).float()).cpu()
    assert_close(drawn[1:3000:3], matrix[1::3])
    assert_close(drawn[:3000].view(-1, 3, 4).mean(0), shares, atol=0.03, rtol=0)


def test_by_default_words_are_a_set_and_measurements_keep_their_size(device):
    data = planted_graph()
    measured = torch.randn(150, 2).double() * 7 + 100
    x, edge_index = torch.cat([data.x, measured], 1).to(device), data.edge_index.to(device)
    model = EmbeddingPropagation(150, 42, 8, readout="own").double().fit(x, edge_index, epochs=2)
    has = (data.x > 0).double()
    others = torch.cat([oracle.standardised(measured), oracle.total_of_words(data.x)], 1)
    shares = [normalize(has, p=1), others / has.sum(1).mean()]
    expected = torch.cat(shares, 1) @ model.words.weight.detach().cpu()
    assert_close(model(x, edge_index)[:, 4:].cpu(), expected)


def test_by_default_an_unseen_node_counts_its_own_words():
    data = planted_graph()
    seen, changed = data.subgraph(torch.arange(149)), data.clone()
    changed.x[149] = changed.x[149].roll(1)
    for options, counts in ({}, True), ({"readout": "own"}, False):
        model = EmbeddingPropagation(149, 40, 8, **options).fit(seen, epochs=2)
        assert torch.equal(model(data)[149], model(changed)[149]) != counts


@pytest.mark.parametrize(
    ("uses", "margin", "expected"), [(20, None, 5), (160, None, 2.5), (1500, None, 1), (1500, 7, 7)]
)
def test_the_default_margin_narrows_as_words_get_common(uses, margin, expected):
    x, edge_index = torch.zeros(4000, 40), random_graph("directed")[0]
    x[:uses, :32] = 1
    x[:, -1] = torch.randn(4000)  # A measurement is no word.
    (batch,) = EmbeddingPropagation(4000, 40, 2, margin=margin).loader(x, edge_index)
    assert [triplets.margin for triplets in batch] == [expected] * 2


def test_words_that_no_node_has_are_not_trained(device):
    data = planted_graph().to(device)
    x = torch.stack([data.x * 0, data.x], 2).flatten(1)
    wide, narrow = (EmbeddingPropagation(150, width, 8, seed=0) for width in (80, 40))
    wide.loader(x, data.edge_index), narrow.loader(data)  # Each gains a row for the total.
    narrow.words.weight.data.copy_(wide.words.weight[[*range(1, 80, 2), 80]])
    unused = wide.words.weight[:80:2].detach().clone()
    out = wide.fit(x, data.edge_index, epochs=3)(x, data.edge_index)
    assert_close(out, narrow.fit(data, epochs=3)(data))
    assert torch.equal(wide.words.weight[:80:2].cpu(), unused)


def test_workers_draw_new_samples_in_every_pass():
    model = EmbeddingPropagation(150, embedding_dim=2, seed=0)
    loader = model.loader(None, planted_graph().edge_index, num_workers=1)
    first, second = (next(iter(loader))[0].pairs[1] for _ in range(2))
    assert (first != second).float().mean() > 0.9


@pytest.mark.parametrize(
    ("words", "sparse", "options"),
    [
        (True, False, {}),
        (False, False, {}),
        (True, False, {"batch_size": 50, "num_neighbors": 3, "epochs": 20}),
        (False, True, {"batch_size": 50, "epochs": 20}),
        (False, True, {}),
    ],
)
def test_training_finds_the_classes(words, sparse, options, device):
    data = planted_graph()
    x, edge_index = data.x.to(device) if words else None, data.edge_index.to(device)
    model = EmbeddingPropagation(150, 40 * words, sparse=sparse)
    out = model.fit(x, edge_index, progress=False, **options)(x, edge_index)
    assert out.shape == (150, 256)
    assert centroid_accuracy(out, data.y) > 0.8


def test_unseen_nodes_land_near_their_class():
    data = planted_graph()
    seen = data.subgraph(torch.arange(120))
    model = EmbeddingPropagation(120).fit(None, seen.edge_index, progress=False)
    out = model(None, data.edge_index, num_nodes=150)
    assert centroid_accuracy(out, data.y, test=slice(120, None)) > 0.75


def test_an_image_encoder_learns_to_ignore_noise(device):
    data = planted_graph()
    images = torch.randn(150, 2, 4, 4) * 3
    images[:, 0] = images[:, 0] / 6 + torch.randn(3, 4, 4)[data.y] / 2
    encoder = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Dropout(0.1))
    model = EmbeddingPropagation(150, embedding_dim=64, encoders={"image": encoder}).eval()
    graph, inputs = (None, data.edge_index.to(device)), {"image": images.to(device)}
    out = model.fit(*graph, inputs=inputs, progress=False)(*graph, inputs=inputs)
    assert not encoder.training
    assert_close(model.train()(*graph, inputs=inputs), out)
    assert centroid_accuracy(images.flatten(1), data.y) < 0.7
    assert centroid_accuracy(out[:, 32:], data.y) > 0.85


def trained(x, *graph):
    torch.manual_seed(0)
    model = EmbeddingPropagation(12, 5, 8).double()
    return model.fit(x, *graph, epochs=3, progress=False)(x, *graph)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_agrees(name, device):
    x = torch.poisson(torch.ones(12, 5, dtype=torch.float64)).to(device)
    graph = random_graph("duplicated", device=device)
    copies = [part.clone() for part in (x, *graph)]
    sparse = SparseTensor.from_dense(x) if WITH_TORCH_SPARSE else x.to_sparse_csr()
    expected = trained(x, *graph)
    assert_close(trained(sparse, *in_format(name, *graph, 12)), expected, atol=1e-5, rtol=0)
    assert_close([x, *graph], copies, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["edgeless", "disconnected"])
def test_degenerate_input_gives_finite_output_of_full_width(kind, device):
    edge_index = random_graph(kind, device=device)[0]
    for x in torch.zeros(12, 5), torch.ones(12, 5), torch.randn(12, 5):
        for options in {}, {"batch_size": 1, "num_neighbors": 1}:
            model = EmbeddingPropagation(12, 5, 33)
            model.fit(x.to(device), edge_index, epochs=2, progress=False, **options)
            out = model(x.to(device), edge_index)
            assert out.shape == (12, 33)
            assert out.isfinite().all()


def test_a_large_graph_is_split_into_even_batches(monkeypatch):
    monkeypatch.setattr(defaults, "BATCH_ENTRIES", 8 * 60)
    edge_index = planted_graph().edge_index
    for width, neighbors, size in (2, 3, 150), (8, 3, 50), (8, None, 150):
        model = EmbeddingPropagation(150, embedding_dim=width)
        assert model.loader(None, edge_index, num_neighbors=neighbors).batch_size == size


def test_progress_shows_the_loss(capsys):
    model, edge_index = EmbeddingPropagation(12), random_graph("directed")[0]
    model.fit(None, edge_index, epochs=3, progress=False)
    assert capsys.readouterr().err == ""
    model.fit(None, edge_index, epochs=3, progress=True)
    shown = capsys.readouterr().err
    assert "3/3" in shown
    assert "loss=" in shown


def test_state_dict_loads_into_a_fresh_instance(device):
    model, x, pictures = three_types(12, device)
    graph, inputs = (x, random_graph("directed", device=device)[0]), {"picture": pictures}
    file = io.BytesIO()
    torch.save(model.fit(*graph, inputs=inputs, epochs=2, progress=False).state_dict(), file)
    file.seek(0)
    fresh = three_types(12, device)[0]
    fresh.load_state_dict(torch.load(file, weights_only=True))
    assert_close(fresh(*graph, inputs=inputs), model(*graph, inputs=inputs))


def test_state_dict_of_the_first_release_keeps_its_meaning():
    state = {
        "identities.weight": [[1.0], [2.0]],
        "words.weight": [[4.0], [8.0]],
        "encoders.size.linear.weight": [[3.0]],
        "fitted": True,
    }
    model = EmbeddingPropagation(2, 2, 3, encoders={"size": torch.nn.Identity()})
    model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    x, inputs = torch.tensor([[3, 1], [0, 2]]), {"size": torch.tensor([1.0, 2.0])}
    out = model(x, torch.tensor([[0], [1]]), inputs=inputs)
    assert_close(out, torch.tensor([[1.0, 5, 3], [2, 8, 6]]))


def test_bad_input_is_named():
    x, edge_index = torch.rand(12, 5), random_graph("directed")[0]
    model = EmbeddingPropagation(12, 5, 9, encoders={"size": torch.nn.Identity()})
    assert repr(model) == "EmbeddingPropagation(12, 5, 9, encoders=['size'])"
    good = {"x": x, "edge_index": edge_index, "inputs": {"size": x}}
    with pytest.raises(ValueError, match="not fitted"):
        model(**good)
    model.fit(**good, epochs=1, progress=False)
    for change, error, message in [
        ({"x": x[:, :4]}, ValueError, "4 columns but 'in_channels' is 5"),
        ({"x": x[:11]}, ValueError, "11 rows"),
        ({"x": None}, ValueError, "'x' is None"),
        ({"x": x / 0}, ValueError, "infinite value in column 0"),
        ({"edge_index": edge_index + 5}, IndexError, "names node"),
        ({"inputs": None}, ValueError, "one entry for each encoder"),
        ({"inputs": {"size": x[:3]}}, ValueError, "3 rows for 12 nodes"),
        ({"inputs": {"size": x / 0}}, ValueError, "NaN or infinite"),
        ({"inputs": {"size": (x, torch.arange(1, 13))}}, IndexError, "names node 12"),
        ({"inputs": {"size": (x, x[:, 0] > 0)}}, TypeError, "nonzero"),
    ]:
        for call in model, model.fit:
            with pytest.raises(error, match=message):
                call(**good | change)
    for name in "epochs", "batch_size", "num_neighbors", "lr", "word_decay":
        with pytest.raises(ValueError, match=name):
            model.fit(**good, **{name: -1})
    with pytest.raises(TypeError, match="'encoders' must map names"):
        EmbeddingPropagation(12, encoders=[torch.nn.Identity()])
    model.reset_parameters()
    with pytest.raises(ValueError, match="not fitted"):
        model(**good)


def test_a_frozen_encoder_does_not_change():
    frozen = torch.nn.BatchNorm1d(3).requires_grad_(False)
    model = EmbeddingPropagation(12, embedding_dim=8, encoders={"profile": frozen})
    inputs = {"profile": torch.rand(12, 3) + 5}
    model.fit(None, random_graph("directed")[0], inputs=inputs, epochs=2, progress=False)
    assert frozen.running_mean.eq(0).all()
