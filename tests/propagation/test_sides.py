"""Directed and two-sided graphs."""

import pytest
import scipy.sparse
import torch
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_undirected

from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation, ValuePropagation
from tests.propagation.oracles import assert_close, communities

MODEL, NODES = ImbalancedLabelPropagation(), torch.arange(60)


def shoppers():
    """600 shoppers of three kinds, each with four of the 90 shops of its kind."""
    y, shopper = torch.arange(600) % 3, torch.arange(600).repeat(4)
    return y, torch.stack([shopper, 30 * y[shopper] + torch.randint(30, (2400,))])


@pytest.mark.parametrize("labels", ["errors", "one class"])
def test_a_prior_is_corrected_through_the_other_side(labels):
    y, index = shoppers()
    prior = (torch.eye(3)[y] + torch.randn(600, 3)).softmax(1)
    nodes = (prior.argmax(1) != y if labels == "errors" else y == 0).nonzero()[:30, 0]
    found = MODEL(y, EdgeIndex(index, sparse_size=(600, 90)), nodes, prior=prior)
    assert (prior.argmax(1) == y).double().mean() < 0.7
    assert (found.argmax(1) == y).double().mean() > 0.95


def test_the_other_side_does_not_inflate_a_prior_s_rare_class():
    y, shopper = (torch.arange(900) % 10 == 0).long(), torch.arange(900).repeat(4)
    shop = torch.where(y[shopper] == 1, 81 + torch.randint(9, (3600,)), torch.randint(81, (3600,)))
    logits = 1.5 * (1.5 * torch.eye(2)[y] + torch.randn(900, 2)) + torch.tensor([9.0, 1]).log()
    graph = EdgeIndex(torch.stack([shopper, shop]), sparse_size=(900, 90))
    found = MODEL(y, graph, (y == 0).nonzero()[:30, 0], prior=logits.softmax(1))
    assert float(found[:, 1].mean()) == pytest.approx(0.1, abs=0.02)


def test_a_shopper_without_edges_is_classified_by_its_features():
    y, scores = torch.arange(900) % 3, []
    for _ in range(5):
        graph, x = EdgeIndex(shoppers()[1], sparse_size=(900, 90)), torch.randn(900, 16)
        found = MODEL(y, graph, torch.randperm(900)[:30], x=x + 2 * torch.eye(3, 16)[y])
        scores.append((found.argmax(1) == y)[600:].double().mean())
    assert sum(scores) / len(scores) > 0.75


def test_weak_features_are_pooled_through_the_other_side():
    gains = []
    for _ in range(6):
        y, index = shoppers()
        index[1] = index[1].where(torch.rand(2400) < 0.6, torch.randint(90, (2400,)))
        graph, x = (
            EdgeIndex(index, sparse_size=(600, 90)),
            torch.eye(3, 16)[y] + torch.randn(600, 16),
        )
        both, alone = (MODEL(y, graph, NODES[:6], x=each).argmax(1) == y for each in (x, None))
        gains.append(both.double().mean() - alone.double().mean())
    assert sum(gains) / len(gains) > 0.05


def test_direction_is_evidence():
    y, index = torch.arange(1000) % 2, torch.randint(1000, (2, 5000))
    index = index.where(y[index[0]] <= y[index[1]], index.flip(0))
    index = index.where(torch.rand(5000) < 0.9, index.flip(0))
    directed, undirected = (
        MODEL.solve(y, each, torch.arange(200)) for each in (index, to_undirected(index))
    )
    assert (directed.predictions == y)[200:].double().mean() > 0.88
    assert (undirected.predictions == y)[200:].double().mean() < 0.6
    assert "sources" in directed.weights and "sources" not in undirected.weights


def test_loops_and_equal_weights_in_both_directions_are_no_direction():
    y, index, _ = communities()
    index, weight = to_undirected(index, torch.rand(index.size(1)))
    assert "sources" not in MODEL.solve(y, index, 3 * NODES, weight).weights


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("form", ["EdgeIndex", "SciPy", "torch"])
@pytest.mark.parametrize(
    "model", [ImbalancedLabelPropagation(0.2), LaplacianLabelPropagation("lgc")], ids=repr
)
def test_two_sides_equal_their_union(model, form, flipped):
    y, index = shoppers()
    union = torch.cat([y, y[:90]]), index + torch.tensor([[0], [600]])
    index, shape = (index.flip(0), (90, 600)) if flipped else (index, (600, 90))
    graph = {
        "EdgeIndex": EdgeIndex(index, sparse_size=shape),
        "SciPy": scipy.sparse.coo_array((torch.ones(2400).numpy(), tuple(index.numpy())), shape),
        "torch": torch.sparse_coo_tensor(index, torch.ones(2400), shape),
    }[form]
    assert_close(model(y, graph, NODES), model(*union, NODES)[:600], 1e-5)


@pytest.mark.parametrize("features", [None, "dense", "sparse"])
def test_the_blend_answers_for_the_side_of_the_labels(features, device):
    y, index = (each.to(device) for each in shoppers())
    x = (torch.rand(600, 50, device=device) < 0.1).float()
    x = {"dense": torch.randn_like(x), "sparse": x.to_sparse()}.get(features)
    result = MODEL.solve(y, EdgeIndex(index, sparse_size=(600, 90)), NODES, x=x)
    assert (result.predictions == y).double().mean() > 0.98
    assert result.scores.shape == result.ranking.shape == (600, 3) and len(result.reached) == 600


def test_features_priors_and_values_belong_to_that_side_too():
    y, index = shoppers()
    graph = EdgeIndex(index, sparse_size=(600, 90))
    other = torch.randint(3, (600,))
    x = 4 * torch.eye(3)[other] + torch.randn(600, 3)
    for evidence in {"x": x}, {"prior": x.softmax(1)}:
        assert (MODEL(other, graph, NODES, **evidence).argmax(1) == other).double().mean() > 0.95
    assert (ValuePropagation()(y, graph, NODES) - y).abs().mean() < 0.15
    ranking = MODEL.solve(0 * y, graph, (other == 1).nonzero()[:30, 0], x=x).ranking[:, 0]
    assert (other[ranking.topk(100).indices] == 1).double().mean() > 0.9


def test_labels_must_match_a_side():
    y, index = shoppers()
    with pytest.raises(ValueError, match="joins 600 nodes to 90 others, but 'y' has 100 rows"):
        MODEL(y[:100], EdgeIndex(index, sparse_size=(600, 90)))
    with pytest.raises(IndexError, match="names node 89, but there are 80"):
        MODEL(y, EdgeIndex(index, sparse_size=(600, 80)))


@pytest.mark.parametrize("form", ["EdgeIndex", "SciPy"])
def test_sizes_that_may_have_been_inferred_are_refused(form):
    y, index = torch.tensor([0, -1, -1, 1]), torch.tensor([[0, 1, 2], [1, 2, 3]])

    def graph(shape):
        if form == "SciPy":
            return scipy.sparse.coo_array((torch.ones(3).numpy(), tuple(index.numpy())), shape)
        return EdgeIndex(index, sparse_size=shape).sort_by("col")[0].fill_cache_()

    with pytest.raises(ValueError, match="both one set of nodes and two"):
        MODEL(y, graph(None))
    assert_close(MODEL(y, graph((4, 4))), MODEL(y, index), 1e-5)
    assert_close(MODEL(y, graph((5, 4))), MODEL(y, graph((9, 4))), 1e-5)


def test_absorption_needs_a_rate_for_the_nodes_of_both_sides():
    y, index = shoppers()
    graph = EdgeIndex(index, sparse_size=(600, 90))
    with pytest.raises(ValueError, match="600 rows, and the graph's other side has 90 nodes"):
        LaplacianLabelPropagation("parw", absorption=torch.ones(600))(y, graph, NODES)
    each, one = (
        LaplacianLabelPropagation("parw", absorption=rate)(y, graph, NODES)
        for rate in (torch.ones(690), 1.0)
    )
    assert_close(each, one, 1e-6)
