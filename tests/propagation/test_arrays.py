"""NumPy arrays and SciPy matrices give what tensors give."""

import re

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data

from pyg_mer import ImbalancedLabelPropagation, KNNAffinity, LaplacianLabelPropagation, knn_affinity
from tests.propagation.oracles import assert_close, communities

MODELS = [ImbalancedLabelPropagation(), LaplacianLabelPropagation("lgc")]
FORMS = [np.asarray, scipy.sparse.csr_array, scipy.sparse.coo_matrix]
MASK = torch.arange(180) % 11 == 0


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("mask", [MASK.numpy(), np.flatnonzero(MASK)])
def test_labels_edges_and_weights(model, mask):
    y, index, _ = communities()
    weight = torch.rand(index.size(1), dtype=torch.float64)
    expected = model(y, index, MASK, weight)
    assert torch.equal(model(y.numpy(), index.numpy(), mask, weight.numpy()[:, None]), expected)
    matrix = scipy.sparse.coo_array((weight.numpy(), index.numpy()), (180, 180))
    rows = scipy.sparse.csr_array(np.eye(3)[y])
    assert_close(model(rows, matrix, mask), expected, 1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["x", "prior"])
def test_evidence(name, form):
    y, index, x = communities()
    evidence = {"x": x.relu(), "prior": x[:, :3].softmax(1)}[name]
    array = evidence.numpy().copy()
    found = MODELS[0](y, index, MASK, **{name: form(array)})
    assert_close(found, MODELS[0](y, index, MASK, **{name: evidence}), 1e-3)
    assert np.array_equal(array, evidence)


@pytest.mark.parametrize("form", FORMS)
def test_tags(form):
    y, index, _ = communities()
    tags, model = torch.stack([y < 2, y > 0], 1), ImbalancedLabelPropagation(multilabel=True)
    assert torch.equal(model(form(tags.numpy()), index, MASK), model(tags, index, MASK))


def test_absorption():
    (y, index, _), rates = communities(), torch.rand(180) + 0.1
    first, second = (
        LaplacianLabelPropagation("parw", absorption=r) for r in (rates, rates.numpy())
    )
    assert torch.equal(first(y, index, MASK), second(y, index, MASK))


@pytest.mark.parametrize("form", FORMS)
def test_points(form):
    x = torch.rand(40, 12, dtype=torch.float64)
    index, weight = knn_affinity(x, 5)
    graph = KNNAffinity(5)(Data(x=form(x.numpy())))
    for found in knn_affinity(form(x.numpy()), 5), (graph.edge_index, graph.edge_weight):
        assert torch.equal(found[0], index)
        assert_close(found[1], weight, 1e-9)


@pytest.mark.parametrize("form", [torch.as_tensor, np.asarray])
def test_the_advice_on_types_works_for_arrays_and_tensors(form):
    y, index, _ = communities()
    expected, partial = MODELS[0](y, index, MASK), y.where(MASK, -1)
    for name, value, advice in (
        ("mask", MASK.float(), "mask != 0"),
        ("mask", MASK.long(), "mask != 0"),
        ("mask", MASK.nonzero().float(), "torch.as_tensor(mask).long()"),
        ("y", partial.byte(), "torch.as_tensor(y).to(torch.int8)"),
    ):
        arguments = {"y": partial, "edge_index": index, name: form(value)}
        with pytest.raises((TypeError, ValueError), match=re.escape(advice)):
            MODELS[0](**arguments)
        arguments[name] = eval(advice, {"torch": torch}, arguments)
        assert torch.equal(MODELS[0](**arguments), expected)
