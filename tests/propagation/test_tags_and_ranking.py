import warnings

import pytest
import torch

from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation
from tests.graphs import KINDS, random_graph
from tests.propagation.oracles import (
    EXACT,
    affinity,
    assert_close,
    communities,
    indicator,
    path,
    some_labels,
    support,
    terms,
)

TAGGER = ImbalancedLabelPropagation(multilabel=True)


@pytest.mark.parametrize("options", [{}, {"gamma": 0.2}, {"balanced": True}])
@pytest.mark.parametrize("evidence", [None, "x", "prior"])
def test_each_tag_is_its_own_task_of_two_classes(options, evidence, device):
    y, index, x = (each.to(device) for each in communities())
    tags, x = torch.stack([y == 0, y > 0, y != 1, x[:, 4] > 0], dim=1), x.double()
    graph = index, torch.arange(0, 180, 7, device=device), x.new_ones(index.size(1))
    prior = x[:, :4].sigmoid()
    given = {"x": {"x": x}, "prior": {"prior": prior}}.get(evidence, {})
    found = ImbalancedLabelPropagation(multilabel=True, **options, **EXACT).solve(
        tags, *graph, **given
    )
    assert torch.equal(found.predictions, found.probabilities > 0.5)
    for tag in range(4):
        if evidence == "prior":
            given = {"prior": torch.stack([1 - prior[:, tag], prior[:, tag]], dim=1)}
        alone = ImbalancedLabelPropagation(**options, **EXACT).solve(tags[:, tag], *graph, **given)
        for name in ("probabilities", "scores", "ranking"):
            assert_close(getattr(found, name)[:, tag], getattr(alone, name)[:, 1], 1e-6)


@pytest.mark.parametrize("features", [False, True])
def test_a_tag_that_no_label_has_goes_to_no_node_and_one_that_all_have_to_all(features):
    y, index, x = communities()
    tags = torch.stack([y == 0, y < 0, y >= 0], dim=1)
    with pytest.warns(UserWarning, match="share a tag"):
        found = TAGGER(tags, index, torch.arange(0, 180, 7), x=x if features else None)
    assert_close(found[:, 1:], tags[:, 1:].float(), 1e-6)


def test_a_prior_needs_no_label_that_lacks_the_tag():
    y, index, _ = communities()
    tags = (y == 0)[:, None]
    with warnings.catch_warnings(action="error"):
        found = TAGGER(tags, index, torch.arange(5), prior=0.1 + 0.8 * tags)
    assert ((found > 0.5) == tags).float().mean() > 0.95


def test_a_single_tag_keeps_float64():
    assert TAGGER(torch.eye(4, 1).double(), path(4), torch.tensor([0, 3])).dtype == torch.float64


def test_a_row_of_zeros_has_no_tag_only_if_the_unlabelled_are_marked():
    tags, mask = torch.zeros(9, 3), torch.tensor([0, 4, 8])
    tags[0, 0] = tags[8, 1] = 1
    masked = TAGGER(tags, path(9), mask)
    assert not masked[4].any() and not masked[:, 2].any() and masked[3, 0] < 0.5
    for mark in (-1, torch.nan):
        marked = torch.full_like(tags, mark).index_copy(0, mask, tags[mask])
        assert torch.equal(TAGGER(marked, path(9)), masked)
    assert torch.equal(TAGGER(tags, path(9)), TAGGER(tags, path(9), mask[::2]))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (some_labels(), {}, "a column for each tag"),
        (2 * torch.ones(12, 2), {}, "between 0 and 1"),
        (torch.tensor([1, torch.nan]).expand(12, 2), {}, "holds nan"),
        (torch.eye(12, 2), {"num_classes": 3}, "'num_classes' is 3"),
        (torch.eye(12, 2), {"prior": 2 * torch.ones(12, 2)}, "Apply sigmoid"),
    ],
)
def test_bad_tags(y, options, message):
    with pytest.raises(ValueError, match=message):
        TAGGER(y, path(12), **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_ranking_is_the_density_of_walks_from_the_labels(kind, decay, device):
    y, (index, weight) = some_labels(device), random_graph(kind, device=device)
    A, Y, used = affinity(index, weight, 12), indicator(y), decay or 0.01
    d = A.sum(1).where(A.any(1), 1)
    mean_degree = 1 / terms(A, torch.ones(12, 1).double(), 1)[1]  # of each node's component
    visits = used * torch.linalg.solve((1 + used) * d.diag() - A - (~A.any(1)).double().diag(), Y)
    result = ImbalancedLabelPropagation(decay=decay, **EXACT).solve(y, index, None, weight)
    lift = visits * mean_degree * 12 / Y.sum(0)
    assert_close(result.ranking, lift.where(lift < 1, 1 + (lift - 1) * support(A)))


def test_positive_labels_alone_rank_across_components():
    ring = torch.stack([torch.arange(5), torch.arange(1, 6) % 5])
    index = torch.cat([ring, ring + 5, communities((200,))[1] + 10], dim=1)
    y = torch.full((211,), -1).index_fill(0, torch.tensor([0, 10]), 1)
    with warnings.catch_warnings(action="error"):
        ranking = ImbalancedLabelPropagation().solve(y, index).ranking[:, 1]
    assert ranking[:5].min() > ranking[11:210].max() and ranking[11:210].min() > 0
    assert not ranking[5:10].any() and ranking[210] == 0


@pytest.mark.parametrize(
    "model", [ImbalancedLabelPropagation(), LaplacianLabelPropagation("lgc"), TAGGER]
)
def test_labels_of_one_class_warn(model):
    y = torch.tensor([[1], [-1], [-1], [1]])
    with pytest.warns(UserWarning, match="one class.*'ranking'"):
        model(y, path(4))
