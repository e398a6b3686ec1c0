import io

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_mer import EmbeddingPropagation
from pyg_mer.embedding import embedding_propagation
from pyg_mer.embedding.reconstruction import Reconstruction, thin
from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph
from tests.graphs import FORMATS, KINDS, in_format, random_graph


def three_types(num_seen, device):
    """A model and 12 nodes, of which some lack words or pictures and some have several."""
    x = torch.poisson(torch.ones(12, 7, dtype=torch.float64) / 2)
    x[[2, 11]] = 0
    owners = torch.tensor([9, 0, 0, 1, 3, 4, 4, 4, 6, 7, 10])
    pictures = torch.randn(11, 2, 3, dtype=torch.float64).to(device), owners.to(device)
    encoders = {"picture": torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh())}
    model = EmbeddingPropagation(num_seen, 7, 12, margin=0.3, encoders=encoders)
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


@pytest.mark.parametrize("batch_size", [12, 5])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "edgeless"])
def test_loss_and_gradients_equal_a_plain_loop(kind, batch_size, device, monkeypatch):
    pairs, draw = [], Reconstruction._other_holders

    def recorded(self, anchor):
        negative = draw(self, anchor)
        pairs.append(list(zip(anchor.tolist(), negative.tolist(), strict=True)))
        return negative

    monkeypatch.setattr(Reconstruction, "_other_holders", recorded)
    model, x, pictures = three_types(12, device)
    graph = random_graph(kind, device=device)
    a = oracle.undirected(*graph, 12)
    x = x.to_sparse() if kind in KINDS[::2] else x
    loader = model.loader(x, *graph, inputs={"picture": pictures}, batch_size=batch_size)
    loss = sum(model.loss(batch) for batch in loader)

    expected = 0
    for position, labels in enumerate(listed_labels(model, x.to_dense(), pictures)):
        batches = pairs[position::3]
        eligible = [
            v for v in range(12) if labels[v] and any(labels[u] for u in oracle.neighbors(a, v))
        ]
        assert sorted(v for batch in batches for v, _ in batch) == eligible
        assert all(u != v and labels[u] for batch in batches for v, u in batch)
        expected = expected + sum(oracle.margin_loss(labels, a, batch, 0.3) for batch in batches)
    assert_close(loss.cpu(), expected)
    parameters = list(model.parameters())
    gradients = [torch.autograd.grad(y, parameters) for y in (loss, expected)]
    assert_close(*gradients)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("inductive", [False, True])
def test_embedding_equals_a_plain_loop(inductive, include_self, device):
    model, x, (values, owners) = three_types(9, device)
    edge_index, weight = random_graph("disconnected", device=device)
    seen = {"picture": (values[owners < 9], owners[owners < 9])}
    model.fit(x[:9], edge_index[:, (edge_index < 9).all(0)], inputs=seen, epochs=2, progress=False)
    options = {"inductive": inductive, "include_self": include_self}
    out = model(x, edge_index, weight, inputs={"picture": (values, owners)}, **options).cpu()

    a = oracle.undirected(edge_index, weight, 12)
    for labels, part in zip(
        listed_labels(model, x, (values, owners)), out.split(4, 1), strict=True
    ):
        for v in range(12):
            own = oracle.mean_label(labels, {v: 1})
            r = oracle.mean_label(labels, oracle.neighbors(a, v) | ({v: 1} if include_self else {}))
            choices = [r, own] if inductive or v >= 9 else [own, r]
            assert_close(part[v], next((c for c in choices if c is not None), part[v] * 0))


def test_negatives_are_uniform_over_the_other_nodes():
    ring = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
    loader = EmbeddingPropagation(4, embedding_dim=2).loader(None, ring)
    drawn = torch.stack([batch[0].negative for _ in range(600) for batch in loader])
    shares = torch.nn.functional.one_hot(drawn).float().mean(0)
    assert_close(shares, (1 - torch.eye(4)) / 3, atol=0.07, rtol=0)


def test_neighbour_sampling_is_bounded_and_unbiased(device):
    shares = torch.tensor([[0.5, 0.2, 0.2, 0.1], [0.9, 0.1, 0, 0], [0.1, 0.1, 0.1, 0.7]])
    matrix = shares.repeat(1000, 1).to(device)
    row, col, weight = thin(*matrix.nonzero().T, matrix[matrix > 0], 2)
    assert row.bincount().max() == 2
    drawn = torch.zeros_like(matrix).index_put_((row, col), weight, accumulate=True).cpu()
    assert_close(drawn[1::3], matrix[1::3].cpu())
    assert_close(drawn.view(-1, 3, 4).mean(0), shares, atol=0.03, rtol=0)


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
    monkeypatch.setattr(embedding_propagation, "BATCH_ENTRIES", 8 * 60)
    edge_index = planted_graph().edge_index
    assert EmbeddingPropagation(150, embedding_dim=2).loader(None, edge_index).batch_size == 150
    assert EmbeddingPropagation(150, embedding_dim=8).loader(None, edge_index).batch_size == 50


def test_progress_shows_the_loss(capsys):
    model, edge_index = EmbeddingPropagation(12), random_graph("directed")[0]
    model.fit(None, edge_index, epochs=3, progress=False)
    assert capsys.readouterr().err == ""
    model.fit(None, edge_index, epochs=3)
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
        ({"x": x / 0}, ValueError, "NaN or infinite"),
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
