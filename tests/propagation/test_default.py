"""The default, `gamma="auto"`."""

import pytest
import torch
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import average_precision_score

from pyg_mer import ImbalancedLabelPropagation, knn_affinity
from pyg_mer.propagation import classes
from tests.propagation.oracles import (
    assert_close,
    communities,
    path,
)

MODEL = ImbalancedLabelPropagation()


@pytest.mark.parametrize("shape", [(3, 1, 2), (50, 1, 7), (40_001, 3, 2), (9, 2, 21)])
def test_the_softmax_equals_its_formula(shape, device, kernel):
    logits = 30 * torch.randn(shape)
    assert_close(classes.softmax(logits.to(device)), logits.double().softmax(2), 1e-6)


def test_a_rare_class_is_ranked_first_and_predicted_about_as_often_as_it_occurs():
    x, digit = map(torch.tensor, load_digits(return_X_y=True))
    x = torch.cat([x[digit == 5][:25], x[digit != 5]])
    y, (index, weight), runs = (torch.arange(len(x)) < 25).long(), knn_affinity(x), []
    for _ in range(5):
        nodes = torch.cat([torch.randperm(25)[:2], 25 + torch.randperm(len(x) - 25)[:120]])
        found = MODEL(y, index, nodes, weight)
        runs.append([average_precision_score(y, found[:, 1]), (found[:, 1] > 0.5).sum() / 25])
    precision, flagged = torch.tensor(runs).mean(0)
    assert precision > 0.8 and 0.5 < flagged < 2


def test_a_long_path_is_split_halfway(device):
    y = torch.full((1200,), -1, device=device)
    y[100], y[1099] = 0, 1
    result = MODEL.solve(y, path(1200).to(device))
    assert result.converged and result.decay < 1e-4
    assert not result.predictions[:590].any() and result.predictions[610:].all()


def test_a_long_component_gets_its_own_decay():
    y, index, _ = communities((2000, 2000))
    y = torch.cat([y.where(torch.arange(4000) % 200 == 0, -1), torch.tensor([0, *[-1] * 298, 1])])
    found = MODEL(y, torch.cat([index, path(300) + 4000], dim=1))
    assert (found[:4000].argmax(1) == MODEL(y[:4000], index).argmax(1)).double().mean() > 0.98
    assert found[4000:].argmax(1).tolist() == [0] * 150 + [1] * 150


def test_the_decay_changes_smoothly_with_the_graph():
    ends = (torch.tensor([0, *[-1] * size, 1]) for size in range(30, 200, 2))
    decays = torch.tensor([MODEL.solve(y, path(len(y))).decay for y in ends])
    assert decays[0] == 0.01 and decays[-1] < 1e-3 and decays.log10().diff().abs().max() < 0.2


def test_nodes_beyond_a_fixed_decay_get_the_label_frequencies():
    y = torch.tensor([0, 1, 1, 1] + [-1] * 396)
    found = ImbalancedLabelPropagation(0.2, decay=0.01)(
        y.float(), path(400), None, torch.ones(399).double()
    )
    assert_close(found[200:], torch.tensor([0.25, 0.75]).expand(200, 2), 1e-2)


def test_equal_clusters_do_not_follow_chance_label_counts():
    x, y = map(torch.tensor, make_moons(4000, noise=0.08, shuffle=False, random_state=0))
    index, weight = knn_affinity(x)
    nodes = torch.cat([torch.arange(100, 2000, 280), torch.arange(2200, 4000, 500)])
    assert (MODEL(y, index, nodes, weight).argmax(1) == y).double().mean() > 0.97


def test_equal_label_counts_do_not_force_equal_classes():
    y, index, _ = communities((300, 60), stray=0.05)
    nodes = torch.cat([torch.arange(20), torch.arange(300, 320)])
    assert (MODEL(y, index, nodes).argmax(1) == y).double().mean() > 0.97


def test_one_more_label_changes_few_predictions():
    y, index, _ = communities((500, 300, 200), stray=0.2)
    nodes = torch.randperm(1000)
    found = torch.stack([MODEL(y, index, nodes[:count]).argmax(1) for count in range(50, 100)])
    assert (found.diff(dim=0) != 0).double().mean(1).max() < 0.05


@pytest.mark.parametrize("name", ["scores", "probabilities", "ranking"])
def test_an_unreached_node_ranks_below_the_nodes_of_a_rare_class(name):
    y, index, _ = communities((300, 20), stray=0.02)
    result = MODEL.solve(torch.cat([y, y[:1]]), index, torch.arange(0, 320, 6))
    column = getattr(result, name)[:, 1]
    assert not result.reached[320] and column[320] < column[300:320].min()
    assert (column[320] < 0) == (name == "scores")
