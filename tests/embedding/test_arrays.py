"""Both models take NumPy arrays and SciPy sparse matrices wherever they take a tensor."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_mer import EmbeddingPropagation, LowRankEmbedding
from tests.embedding.planted import planted_graph


def low_rank(*graph):
    return LowRankEmbedding(8).fit(*graph)(*graph)


def propagation(*graph):
    model = EmbeddingPropagation(150, 0 if graph[0] is None else 40, 8, seed=0)
    return model.fit(*graph, epochs=2)(*graph)


@pytest.mark.parametrize(
    "kind", [np.asarray, scipy.sparse.csc_array, scipy.sparse.coo_matrix, None]
)
@pytest.mark.parametrize("embed", [low_rank, propagation])
def test_arrays_equal_tensors(embed, kind):
    data = planted_graph()
    index, weight = data.edge_index.numpy(), np.random.default_rng(0).random(data.num_edges)
    x = kind and kind(data.x.numpy().astype(float))
    expected = embed(kind and data.x.double(), data.edge_index, torch.tensor(weight))
    matrix = scipy.sparse.coo_array((weight, index), shape=(150, 150))
    for edges in (index, weight), (index.astype(np.uint8), weight[:, None]), (matrix,):
        assert_close(embed(x, *edges), expected)


def test_a_data_object_may_hold_arrays():
    graphs = [planted_graph(seed=seed) for seed in range(2)]
    arrays = [Data(scipy.sparse.csr_array(g.x.numpy()), g.edge_index.numpy()) for g in graphs]
    assert_close(
        LowRankEmbedding(8).fit(arrays)(arrays[0]), LowRankEmbedding(8).fit(graphs)(graphs[0])
    )
    assert_close(propagation(arrays[0]), propagation(graphs[0]))


def test_a_fit_in_one_precision_embeds_the_other():
    data = planted_graph()
    single, double = data.x.numpy(), data.x.numpy().astype(float)
    for fitted, called in (single, double), (double, single):
        model = LowRankEmbedding(96).fit(fitted, data.edge_index)
        out = model(called, data.edge_index)
        assert out.numpy().dtype == called.dtype
        assert_close(out.float(), model(fitted, data.edge_index).float(), atol=1e-3, rtol=0)


def test_encoders_and_loaders_take_arrays():
    data, outputs = planted_graph(), []
    rows, owners = data.x[:, :3], torch.arange(150).flip(0)
    for index, inputs in [
        (data.edge_index, {"rows": rows, "pairs": (rows, owners)}),
        (
            data.edge_index.numpy(),
            {
                "rows": scipy.sparse.csr_array(rows.numpy()),
                "pairs": (rows.double().numpy(), np.arange(150)[::-1]),
            },
        ),
    ]:
        encoders = {name: torch.nn.Identity() for name in inputs}
        model = EmbeddingPropagation(150, 0, 9, encoders=encoders, seed=0)
        loss = model.loss(next(iter(model.loader(None, index, inputs=inputs))))
        model.fit(None, index, inputs=inputs, epochs=2)
        outputs.append((loss, model(None, index, inputs=inputs)))
    assert_close(*outputs)


@pytest.mark.parametrize("x", [np.ones((3, 2)), scipy.sparse.eye(3)])
def test_an_array_alone_is_not_taken_for_a_stream(x):
    with pytest.raises(TypeError, match="'edge_index' is missing"):
        LowRankEmbedding(8).fit(x)
