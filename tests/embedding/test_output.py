"""`fit_transform`, and output that is written in blocks or to the caller's tensor."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.embedding import graph
from pyg_mer.embedding.low_rank import attributed, centered, linear, links, nonlinear, rotated
from pyg_mer.embedding.units import ColumnUnits
from pyg_mer.graph.smoothing import LazyWalk
from tests.embedding.planted import planted_graph

both_models = pytest.mark.parametrize(
    "make", [lambda: LowRankEmbedding(96), lambda: EmbeddingPropagation(150, 40, 96, seed=0)]
)


@both_models
def test_fit_transform_does_each_step_once(make, monkeypatch):
    data, calls = planted_graph(), []
    expected = make().fit(data)(data)
    steps = (graph, "undirected_adjacency"), (ColumnUnits, "apply"), (LazyWalk, "average")

    def counted(step):
        return lambda *arguments, **options: calls.append(step) or step(*arguments, **options)

    for owner, name in (*steps, (nonlinear, "_raw_profiles")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    assert_close(make().fit_transform(data), expected)
    assert len(calls) == len(set(calls)) >= 2


@pytest.mark.parametrize("readout", ["weighted", "thesis"])
@pytest.mark.parametrize("kind", ["words", "measurements", None])
def test_the_size_of_the_blocks_changes_nothing(kind, readout, device, monkeypatch):
    data = planted_graph().to(device)
    x = kind and data.x.double()[:, : 40 if kind == "words" else 5]
    given = x, data.edge_index, torch.rand(data.num_edges).double().to(device)
    model = LowRankEmbedding(96 if kind else 8, readout=readout)
    expected = model.fit_transform(*given)
    for module in attributed, centered, linear, links, nonlinear, rotated:
        monkeypatch.setattr(module, "BLOCK_ROWS", 64)
    assert_close([model.fit_transform(*given), model(*given)], [expected] * 2)


@both_models
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_output_may_be_a_mapped_file(make, dtype, tmp_path):
    data, model = planted_graph(), make()
    for name, call in ("first", model.fit_transform), ("second", model):
        mapped = np.lib.format.open_memmap(tmp_path / name, "w+", dtype, (150, 96))
        assert call(data, out=mapped).data_ptr() == mapped.ctypes.data
        mapped.flush()
        saved = torch.from_numpy(np.load(tmp_path / name))
        assert_close(saved, model(data).to(saved.dtype))


@both_models
def test_a_wrong_output_is_refused_before_the_fit(make):
    model, frozen = make(), np.broadcast_to(np.zeros(96), (150, 96))
    for out in torch.empty(150, 95), torch.empty(150, 96, dtype=torch.long), frozen, [0.0]:
        with pytest.raises((TypeError, ValueError), match="'out'"):
            model.fit_transform(planted_graph(), out=out)
    assert not model.fitted


@both_models
def test_a_model_fits_in_inference_mode(make):
    expected = make().fit_transform(planted_graph())
    with torch.inference_mode():
        data = planted_graph()
        assert_close([make().fit(data)(data), make().fit_transform(data)], [expected] * 2)
