"""What both models promise alike: their input, seed, progress, limits and saved state."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_mer import EmbeddingPropagation, LowRankEmbedding, progress
from pyg_mer.embedding.ep.margin_loss import Triplets
from pyg_mer.embedding.low_rank.linear import LinearForm
from tests.embedding.planted import centroid_accuracy, planted_graph


def low_rank(dim=96, **options):
    return LowRankEmbedding(dim, **options)


def propagation(dim=16, **options):
    return EmbeddingPropagation(150, 40, dim, **options)


both_models = pytest.mark.parametrize("make", [low_rank, propagation])


@pytest.fixture
def data(device):
    return planted_graph().to(device)


def stored(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@both_models
def test_data_and_tensors_agree(make, data):
    data.edge_weight = torch.rand(data.num_edges).to(data.x.device)
    graph = data.x, data.edge_index, data.edge_weight
    model = make(seed=0).fit(*graph)
    assert_close(make(seed=0).fit(data).state_dict(), model.state_dict())
    assert_close(model(data), model(*graph))
    matrix = torch.sparse_coo_tensor(data.edge_index.flip(0), data.edge_weight, (150, 150))
    assert_close(model(Data(data.x, adj_t=matrix)), model(data))
    with pytest.raises(TypeError, match="brings its own edges"):
        model(data, data.edge_index)


def test_positions_show_the_trailing_isolated_nodes_of_a_graph_without_attributes():
    data = Data(edge_index=planted_graph().edge_index, pos=torch.rand(153, 2))
    assert len(LowRankEmbedding(8).fit(data)(data)) == 153
    model = EmbeddingPropagation(150, embedding_dim=8).fit(None, data.edge_index, epochs=1)
    assert len(model(data)) == 153
    with pytest.raises(ValueError, match="has 153 nodes"):
        model.fit(data)


@both_models
def test_a_seed_decides_and_leaves_the_global_generator_alone(make):
    data = planted_graph()
    state = torch.get_rng_state()
    first, again, other = (make(seed=seed).fit(data)(data) for seed in (1, np.int64(1), 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@both_models
def test_without_a_seed_the_global_generator_decides(make):
    data, outputs = planted_graph(), []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        outputs.append(make(seed=None).fit(data)(data))
    assert torch.equal(*outputs[:2])
    assert not torch.equal(*outputs[1:])


def test_a_seed_also_decides_batches_and_the_map_after_an_encoder():
    data, state = planted_graph(), torch.get_rng_state()
    inputs, outputs = {"size": data.x[:, :3]}, []
    for _ in range(2):
        model = propagation(seed=5, encoders={"size": torch.nn.Identity()})
        model.fit(data, inputs=inputs, epochs=2, batch_size=40, num_neighbors=2)
        outputs.append(model(data, inputs=inputs))
    assert torch.equal(*outputs)
    assert torch.equal(torch.get_rng_state(), state)


@both_models
def test_progress_appears_only_on_a_long_fit_or_when_asked(make, capsys, monkeypatch):
    data, name = planted_graph(), type(make()).__name__
    for quiet, asked, shown in (
        (1e9, None, False),
        (0, None, True),
        (1e9, True, True),
        (0, False, False),
    ):
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
        make().fit(data, progress=asked)
        assert (name in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (low_rank, {}),
        (low_rank, {"num_hops": np.int64(2), "nonlinear": False}),
        (low_rank, {"readout": "thesis", "attributes": "measured"}),
        (propagation, {"word_counts": True, "readout": "own"}),
        (propagation, {"attributes": "measured", "margin": 2}),
    ],
)
def test_a_saved_state_brings_its_settings(make, options, data):
    saved, call = make(**options).fit(data), {"inductive": True} if make is propagation else {}
    for model in make(), make().fit(planted_graph(seed=1)):
        model.to(data.x.device).load_state_dict(stored(saved))
        assert_close(model(data, **call), saved(data, **call))
        assert {name: getattr(model, name) for name in options} == options


def test_a_state_without_attributes_replaces_one_with_them(data):
    saved, model = low_rank(8).fit(None, data.edge_index), low_rank(8).fit(data)
    model.load_state_dict(stored(saved))
    assert_close(model(None, data.edge_index), saved(None, data.edge_index))
    assert model.solution is None


@both_models
def test_an_unfitted_state_loads_as_unfitted(make):
    model = make().fit(planted_graph())
    model.load_state_dict(stored(make()))
    with pytest.raises(ValueError, match="not fitted"):
        model(planted_graph())


@both_models
@pytest.mark.parametrize("nested", [False, True])
def test_a_refused_load_changes_nothing(make, nested):
    data, wrap = planted_graph(), torch.nn.Sequential if nested else lambda model: model
    good = stored(wrap(make(seed=7).fit(data)))
    last, prefix = list(good)[-1], "0." * nested
    model, unfitted = make().fit(data), make()
    expected = model(data)
    for state, cause in [
        (stored(wrap(make(32).fit(data))), "'embedding_dim' is .* saved with 32"),
        ({k: v for k, v in good.items() if k != prefix + "offset"}, "'offset' is missing"),
        (good | {prefix + "offset": torch.zeros(3)}, "'offset' has shape"),
        (good | {last + "2": torch.zeros(3)}, "is unexpected"),
        ({prefix + "weight": torch.zeros(3)}, "is unexpected"),
    ]:
        for target in model, unfitted:
            with pytest.raises(RuntimeError, match=cause):
                wrap(target).load_state_dict(state)
        assert torch.equal(model(data), expected)
        assert not unfitted.fitted


def test_a_state_of_the_first_release_is_checked_and_can_be_saved_again():
    folder = Path(__file__).parents[1] / "stored" / "version1"
    old = torch.load(folder / "models.pt", weights_only=True)
    for wrong in LowRankEmbedding(4), LowRankEmbedding(8, readout="thesis"):
        with pytest.raises(RuntimeError, match="projection"):
            wrong.load_state_dict(old["LowRankEmbedding"]["state"])
    for make in lambda: LowRankEmbedding(8), lambda: EmbeddingPropagation(20, 6, 8):
        model, again = make(), make()
        saved = old[type(model).__name__]
        model.load_state_dict(saved["state"])
        again.load_state_dict(stored(model))
        assert_close(again(old["x"], old["edge_index"]), saved["out"])


@pytest.mark.parametrize(
    ("make", "owner", "step", "calls"),
    [(low_rank, LinearForm, "fit", 0), (propagation, Triplets, "loss", 5)],
)
def test_an_interrupted_fit_changes_nothing(make, owner, step, calls, data, monkeypatch):
    models = make().fit(planted_graph(seed=1)), make()
    original = getattr(owner, step)

    def interrupted(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, step, interrupted)
    for model in models:
        allowed, before = iter(range(calls)), stored(model)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data.x, data.edge_index, torch.rand_like(data.edge_index[0].float()))
        assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_failed_first_fit_leaves_no_trace_in_the_map_after_an_encoder(dtype, data):
    encoders = {"first": torch.nn.Identity(), "second": torch.nn.Unflatten(1, (2, 2))}
    failed, fresh = (propagation(seed=0, encoders=encoders).to(dtype) for _ in range(2))
    with pytest.raises(RuntimeError, match="unflatten"):
        failed.fit(data, inputs={"first": data.x[:, :4], "second": data.x})
    inputs = {"first": data.x, "second": data.x[:, :4]}
    for model in failed, fresh:
        model.fit(data, inputs=inputs, epochs=2)
    assert_close(failed.state_dict(), fresh.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_trains_as_full_precision_does(dtype, data):
    encoders, inputs = {"words": torch.nn.Linear(40, 8)}, {"words": data.x}
    model = propagation(192, encoders=encoders).to(dtype)
    out = model.fit(data.x.to(dtype), data.edge_index, inputs=inputs)(data, inputs=inputs)
    assert {out.dtype, *(parameter.dtype for parameter in model.parameters())} == {dtype}
    assert centroid_accuracy(out, data.y.cpu()) > 0.8
    model.loss(next(iter(model.loader(data, inputs=inputs)))).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@both_models
def test_casting_to_half_keeps_the_units(make, data):
    graph = (
        torch.cat([data.x[:, 1:], 1e9 + 1e7 * torch.rand_like(data.x[:, :1])], 1),
        data.edge_index,
    )
    model = make().fit(*graph)
    expected = model(*graph)
    assert_close(model.half()(*graph).float(), expected, atol=0.02, rtol=0)


def test_autocast_trains():
    data = planted_graph()
    with torch.autocast("cpu"):
        out = EmbeddingPropagation(150, 40, attributes="measured").fit(data)(data)
    assert centroid_accuracy(out, data.y) > 0.8


EDGE = torch.tensor([[0], [1]])


def wide(used):
    return torch.sparse_coo_tensor(torch.arange(used).expand(2, -1), torch.ones(used), (10**6,) * 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: LowRankEmbedding(10**9), "'embedding_dim' is"),
        (lambda: LowRankEmbedding(num_hops=10**9), "'num_hops' must be at most"),
        (lambda: LowRankEmbedding().fit(None, EDGE * 10**12), "'edge_index' names node"),
        (lambda: LowRankEmbedding().fit(None, EDGE, num_nodes=10**12), "'num_nodes' is"),
        (lambda: LowRankEmbedding(10**4).fit(None, EDGE * 10**8), "'embedding_dim' is"),
        (
            lambda: LowRankEmbedding().fit(torch.sparse_coo_tensor(EDGE, [1], (2, 10**13)), EDGE),
            "'x' has",
        ),
        (lambda: LowRankEmbedding(2, attributes="measured").fit(wide(10**6), EDGE), "keep it sp"),
        (lambda: LowRankEmbedding(2, attributes="measured").fit(wide(10**5), EDGE), "keep it sp"),
        (lambda: EmbeddingPropagation(10**12), "'num_nodes' must be at most"),
        (lambda: EmbeddingPropagation(2 * 10**9, 0, 10**4), "'num_nodes' is"),
        (lambda: EmbeddingPropagation(9, 2 * 10**9, 10**4), "'in_channels' is"),
        (lambda: EmbeddingPropagation(9, 0, 10**13), "'embedding_dim' is"),
    ],
)
def test_what_cannot_fit_is_refused_by_name(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
