import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.sparse import csr_matrix
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import ToUndirected

from tests.embedding import oracle
from tests.embedding.planted import centroid_accuracy, planted_graph

pytest.importorskip("sklearn")

from sklearn.multiclass import OneVsRestClassifier

from benchmarks.embedding import dgi, evaluation, prone
from benchmarks.embedding.methods import METHODS


def edge_set(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def test_inductive_fit_is_given_no_held_out_node_edge_or_label():
    data, hidden, given = planted_graph(), np.arange(0, 150, 4), []
    data.x = torch.arange(150)[:, None]

    def spy(graph):
        given.append(graph)
        return lambda whole: whole.x

    assert_close(evaluation.fit_without(spy, data, hidden)(data), data.x)
    ids = given[0].x[:, 0]
    assert ids.tolist() == [v for v in range(150) if v % 4]
    kept = {(u, v) for u, v in edge_set(data.edge_index) if u % 4 and v % 4}
    assert edge_set(ids[given[0].edge_index]) == kept
    assert given[0].y is None


@pytest.mark.parametrize("method", ["LowRankEmbedding", "EmbeddingPropagation", "Smoothed SVD"])
def test_inductive_fit_does_not_depend_on_held_out_nodes(method):
    data, hidden = planted_graph(), np.arange(0, 150, 4)

    def fitted_after_changing(nodes):
        extra = torch.from_numpy(np.stack([nodes, nodes + 1]))
        changed = Data(data.x.clone(), torch.cat([data.edge_index, extra], 1))
        changed.x[nodes] += 1
        torch.manual_seed(0)
        return evaluation.fit_without(METHODS[method], changed, hidden)(data)

    expected = fitted_after_changing(hidden[:0])
    assert torch.equal(fitted_after_changing(hidden), expected)
    assert not torch.equal(fitted_after_changing(hidden + 1 - 4 * (hidden > 0)), expected)


def test_link_prediction_hides_the_test_edges():
    data = ToUndirected()(planted_graph())

    def adjacency_rows(graph):
        return torch.eye(150).index_put_(tuple(graph.edge_index), torch.tensor(1.0))

    assert evaluation.predict_links(lambda _: lambda _: adjacency_rows(data), data) > 95
    assert evaluation.predict_links(lambda _: adjacency_rows, data) < 65


def test_splits_are_disjoint_and_of_the_stated_sizes():
    y = torch.arange(3000) % 3
    by_share, by_class = evaluation.share_split(3000, 0.1, 1), evaluation.class_split(y, 1)
    assert y[by_class.train].bincount().tolist() == [20, 20, 20]
    for split, sizes in (by_share, [300, 600, 2100]), (by_class, [60, 1000, 1000]):
        assert list(map(len, split)) == sizes
        assert len(np.unique(np.concatenate(split))) == sum(sizes)
    assert not set(by_share.validation) & set(evaluation.share_split(3000, 0.1, 2).test)


def test_scores_are_those_of_the_right_nodes():
    y = torch.arange(200) % 4
    z, split = one_hot(y).float(), evaluation.share_split(200, 0.3, 0)
    perfect = evaluation.cluster(z, y, 1)
    assert perfect["ACC"] + perfect["NMI"] == pytest.approx([100, 100])
    y[split.test[:25]] += 1
    scores = evaluation.classify(z, y, [split], evaluation.logistic, (1e-9, 1))
    assert scores == {"validation": [100], "test": [75]}


def test_the_two_forms_of_dgi_are_one_model():
    data, outputs = planted_graph(), []
    for sparse in True, False:
        torch.manual_seed(0)
        outputs.append(next(dgi.train(data, sparse=sparse)).embed(data))
    assert_close(*outputs, atol=1e-3, rtol=0)


def test_tags_are_scored_as_scikit_learn_would():
    z = torch.nn.functional.normalize(torch.randn(300, 6))
    y = (z[:, :4] + torch.randn(300, 4) / 3 > 0.2).float()
    expected = OneVsRestClassifier(evaluation.logistic(1)).fit(z, y).decision_function(z)
    assert_close(
        evaluation.fit_tags(z, y)(z), torch.from_numpy(expected).float(), atol=0.03, rtol=0
    )
    assert evaluation.tag_score(y, y, 0.5, 0) == 100
    assert 30 < evaluation.tag_score(torch.randn(300, 6), y, 0.5, 0) < 60


def test_the_filter_of_prone_is_its_gaussian_of_the_laplacian():
    looped = (oracle.undirected(planted_graph().edge_index, None, 150) + torch.eye(150)).numpy()
    signal = np.random.default_rng(0).normal(size=(150, 3))
    shifted = (1 - prone.MU) * np.eye(150) - looped / looped.sum(1, keepdims=True)
    gaussian = expm(-prone.THETA * (shifted @ shifted / 2 - np.eye(150)))
    actual = prone.band_passed(csr_matrix(looped), signal)
    assert_close(actual, looped @ (signal - gaussian @ signal))
    assert centroid_accuracy(prone.embed(planted_graph(), 8), planted_graph().y) > 0.7
