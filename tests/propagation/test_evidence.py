"""`x` and `prior`."""

import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch_geometric.nn import APPNP
from torch_geometric.utils import to_undirected

from pyg_mer import ImbalancedLabelPropagation
from tests.propagation.oracles import (
    assert_close,
    communities,
    indicator,
    path,
    some_labels,
)

MODEL, NODES = ImbalancedLabelPropagation(), torch.arange(0, 180, 11)


def accuracy(probabilities, y):
    return (probabilities.argmax(1) == y).double().mean()


def test_features_lift_a_poor_graph_and_noise_does_not_spoil_a_good_one():
    y, index, x = communities(stray=0.7, signal=2.0)
    assert accuracy(MODEL(y, index, NODES, x=x), y) > accuracy(MODEL(y, index, NODES), y) + 0.2
    y, index, x = communities(stray=0.1, signal=0.0)
    assert accuracy(MODEL(y, index, NODES, x=x), y) > accuracy(MODEL(y, index, NODES), y) - 0.02


@pytest.mark.filterwarnings("ignore:The rows of 'x' are all alike")
@pytest.mark.parametrize("step", [7, 11, 13])
def test_what_is_the_same_for_all_nodes_is_no_evidence(step):
    (y, index, _), mask = communities(), torch.arange(180) % step == 0
    found = MODEL(y, index, mask, x=torch.ones(180, 1))
    assert accuracy(found, y) > accuracy(MODEL(y, index, mask), y) - 0.02
    prior = torch.tensor([0.5, 0.3, 0.2]).expand(180, 3)
    assert accuracy(MODEL(y, index, mask, prior=prior), y) > accuracy(found, y) - 0.02


def test_features_classify_nodes_that_no_label_reaches():
    y, index, x = communities(signal=2.0)
    result = MODEL.solve(y, index[:, :0], NODES, x=x)
    assert accuracy(result.probabilities, y) > 0.9 and result.reached.sum() == len(NODES)


def test_a_graph_without_edges_still_learns_from_its_unlabelled_nodes():
    y, index, x = communities((300, 300, 300), signal=1.5)
    result = MODEL.solve(y, index[:, :0], torch.tensor([0, 1, 300, 301, 600, 601]), x=x)
    assert max(result.weights, key=result.weights.get) == "self-trained features"


@pytest.mark.parametrize("name", ["x", "prior"])
def test_a_class_is_found_in_a_component_where_it_has_no_label(name):
    y, index, x = communities(signal=3.0)
    y, x = torch.cat([y, y[-1:]]), torch.cat([x, x[-1:]])  # Its one label is on an isolated node.
    evidence = {"x": x, "prior": x[:, :3].softmax(1)}[name]
    found = MODEL(y, index, torch.tensor([0, 1, 90, 91, 180]), **{name: evidence})
    assert accuracy(found[y == 2], y[y == 2]) > 0.8


def test_sparse_features_equal_dense_ones():
    y, index, x = communities()
    x = x.relu()
    assert_close(MODEL(y, index, NODES, x=x.to_sparse_csr()), MODEL(y, index, NODES, x=x), 1e-3)


def test_a_sweep_keeps_the_evidence():
    y, index, x = communities()
    swept = MODEL.solve(y, index, NODES, x=x).with_gamma(0.3)
    assert_close(swept.probabilities, ImbalancedLabelPropagation(0.3)(y, index, NODES, x=x), 1e-5)


def test_a_prior_is_improved_by_a_good_graph_and_kept_on_a_useless_one():
    y, index, x = communities(signal=0.7)
    prior = x[:, :3].softmax(1)
    assert accuracy(MODEL(y, index, NODES, prior=prior), y) > accuracy(prior, y) + 0.15
    y, index, x = communities((900, 500, 400), stray=1.0, signal=0.7)
    prior, mask = x[:, :3].softmax(1), torch.arange(1800) % 11 == 0
    found = MODEL(y, index, mask, prior=prior)
    assert accuracy(found[~mask], y[~mask]) > accuracy(prior[~mask], y[~mask]) - 0.005


@pytest.mark.parametrize("signal", [0.7, 1.2])
@pytest.mark.parametrize("pairs", [False, True])
def test_a_prior_is_kept_on_a_useless_graph_with_too_few_labels_to_show_that(pairs, signal):
    gains, rest = [], torch.arange(180) % 11 > 0
    for _ in range(12):
        y, index, x = communities(stray=1.0, signal=signal)
        prior, index = x[:, :3].softmax(1), torch.arange(180).view(2, 90) if pairs else index
        found = MODEL(y, index, NODES, prior=prior)
        gains.append(accuracy(found[rest], y[rest]) - accuracy(prior[rest], y[rest]))
    assert sum(gains) / len(gains) > -0.015


def test_a_model_that_has_read_the_graph_and_the_labels_is_not_made_worse():
    gains, nodes = [], torch.arange(0, 1800, 15)
    for _ in range(4):
        y, index, x = communities((600, 600, 600), links=2, stray=0.4, signal=0.4)
        logits, edges = x[:, :3].clone(), to_undirected(index)
        logits[nodes] += 8 * indicator(y)[nodes].float()
        prior = (6 * APPNP(8, 0.1)(logits, edges)).softmax(1)
        found, rest = MODEL(y, edges, nodes, prior=prior), torch.arange(1800) % 15 > 0
        gains.append(accuracy(found[rest], y[rest]) - accuracy(prior[rest], y[rest]))
    assert sum(gains) / len(gains) > -0.005


def test_a_sure_and_right_prior_survives_a_poorer_graph():
    y, index, _ = communities(links=2, stray=0.3)
    nodes = torch.tensor([0, 1, 90, 91, 140, 141])
    assert accuracy(MODEL(y, index, nodes), y) < 0.85
    assert accuracy(MODEL(y, index, nodes, prior=(8 * indicator(y)).softmax(1).float()), y) > 0.99


@pytest.mark.parametrize("confidence", [0.03, 0.3, 3])
@pytest.mark.parametrize("signal", [1.8, 4.0])
@pytest.mark.parametrize("sizes", [(900, 500, 400), (1500, 300)])
def test_an_accurate_prior_survives_a_poorer_graph_however_unsure_it_is(sizes, signal, confidence):
    y, index, x = communities(sizes, links=2, stray=0.4, signal=signal)
    prior, nodes = (confidence * x[:, : len(sizes)]).softmax(1), torch.arange(0, 1800, 40)
    assert accuracy(MODEL(y, index, nodes), y) < accuracy(prior, y) - 0.1
    assert accuracy(MODEL(y, index, nodes, prior=prior), y) > accuracy(prior, y) - 0.005


def test_an_accurate_prior_survives_labels_that_overstate_a_class():
    y, index, _ = communities((1700, 100), links=2, stray=0.3)
    prior, nodes = (0.2 * indicator(y)).softmax(1).float(), torch.arange(1670, 1730)
    assert accuracy(MODEL(y, index, nodes, prior=prior), y) > 0.995


def test_a_model_that_nearly_always_predicts_the_class_with_most_labels_is_not_believed():
    y, index, x = communities((600, 600, 600), signal=0.5)
    nodes, leaning = torch.tensor([0, 1, 2, 3, 600, 601, 1200]), torch.tensor([3.0, 1.0, 0.0])
    logits = x[:, :3] + leaning
    logits[nodes] += 5 * indicator(y)[nodes].float()
    assert accuracy(logits, y) < 0.4
    assert accuracy(MODEL(y, index, nodes, prior=logits.softmax(1)), y) > 0.8


def test_accurate_but_unsure_tags_survive_too():
    y, index, _ = communities((900, 500, 400), links=2, stray=0.4)
    tags, model = indicator(y).float(), ImbalancedLabelPropagation(multilabel=True)
    found = model(tags, index, torch.arange(0, 1800, 40), prior=0.45 + 0.1 * tags)
    assert ((found > 0.5) == tags).double().mean() > 0.995


def test_a_prior_that_is_as_sure_of_its_errors_is_still_corrected():
    y, index, _ = communities((900, 500, 400))
    guess = y.where(torch.rand(1800) < 0.6, y[torch.randperm(1800)])
    prior = (5 * indicator(guess)).softmax(1).float()
    found = MODEL(y, index, torch.arange(0, 1800, 20), prior=prior)
    assert accuracy(found, y) > accuracy(prior, y) + 0.15


def test_a_prior_can_predict_a_class_without_a_label():
    y, index, _ = communities(stray=0.05)
    found = MODEL(y, index, NODES[y[NODES] < 2], prior=(4 * indicator(y)).softmax(1).float())
    assert accuracy(found, y) > 0.95


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": torch.rand(13, 4)}, ValueError, "'x' has 13 rows"),
        ({"x": torch.rand(12)}, ValueError, "'x' must have shape"),
        ({"x": torch.rand(12, 4) / 0}, ValueError, "'x' holds an infinite value"),
        ({"x": torch.rand(12, 4, device="meta")}, ValueError, "'x' is on meta"),
        ({"x": torch.rand(12, 4), "prior": torch.eye(12, 3)}, ValueError, "either 'x' or 'prior'"),
        ({"prior": [0.5, 0.5]}, TypeError, "'prior' must be a tensor"),
        ({"prior": torch.ones(12)}, ValueError, "'prior' must have shape"),
        ({"prior": torch.ones(12, 4) / 4, "num_classes": 3}, ValueError, "'prior' must have shape"),
        ({"prior": torch.ones(12, 2) / 2}, ValueError, "give any 'prior' a column for each"),
        ({"prior": torch.ones(9, 3) / 3}, ValueError, "'prior' has 9 rows"),
        ({"prior": torch.ones(12, 3).log_softmax(1)}, ValueError, "Apply softmax"),
        ({"prior": torch.ones(12, 3)}, ValueError, "sum to 1"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        MODEL(some_labels(), path(12), **arguments)


def fitted_on_the_labels(classifier, **graph):
    """The result for a classifier's prior, and the accuracies of prior, graph and both."""
    y, index, x = communities((700, 700, 600), **graph)
    mask = torch.arange(2000) % 7 == 0
    prior = torch.tensor(classifier.fit(x[mask], y[mask]).predict_proba(x))
    result = MODEL.solve(y, index, mask, prior=prior)
    found = prior, MODEL(y, index, mask), result.probabilities
    return result, *(float(accuracy(each[~mask], y[~mask])) for each in found)


@pytest.mark.parametrize("stray", [0.5, 0.7, 1.0])
def test_a_good_model_fitted_on_the_same_labels_survives_a_weak_graph(stray):
    forest = RandomForestClassifier(30, random_state=0)
    _, prior, graph, both = fitted_on_the_labels(forest, links=2, stray=stray, signal=1.25)
    assert graph < prior - 0.15 and both > prior - 0.015


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("sizes", [(1000, 1000), (1800, 200)])
@pytest.mark.parametrize(("stray", "gain"), [(0.4, 0.005), (1.0, -0.01)])
def test_labels_of_one_class_do_not_judge_a_prior(stray, gain, sizes, multilabel):
    y, index, x = communities(sizes, stray=stray)
    prior, nodes = (4 * x[:, :2] + torch.tensor(sizes).log()).softmax(1), torch.arange(1950, 2000)
    if multilabel:
        model = ImbalancedLabelPropagation(multilabel=True)
        found = model(y[:, None], index, nodes, prior=prior[:, 1:])[:, 0]
    else:
        found = MODEL(y, index, nodes, prior=prior)[:, 1]
    right = ((found > 0.5) == y)[:1950].double().mean()
    assert right > accuracy(prior[:1950], y[:1950]) + gain
    assert float(found.mean()) == pytest.approx(sizes[1] / 2000, abs=0.03)


@pytest.mark.parametrize("model", [DecisionTreeClassifier(random_state=0), KNeighborsClassifier(1)])
@pytest.mark.parametrize(("stray", "signal"), [(0.35, 0.5), (0.55, 0.5), (0.35, 1.0)])
def test_a_hard_prior_fitted_on_the_same_labels_is_not_believed(model, stray, signal):
    result, prior, graph, both = fitted_on_the_labels(model, stray=stray, signal=signal)
    assert both > max(prior, graph) - 0.015
    assert result.estimated_accuracy < both + 0.05


def test_a_hard_prior_fitted_on_some_of_the_labels_is_not_believed():
    y, index, x = communities((1000, 1000, 1000), links=3, stray=0.7, signal=0.35)
    mask, seen = torch.arange(3000) % 8 == 0, slice(None, None, 16)
    prior = DecisionTreeClassifier(random_state=0).fit(x[seen], y[seen]).predict_proba(x)
    result = MODEL.solve(y, index, mask, prior=prior)
    both, graph = (
        accuracy(p[~mask], y[~mask]) for p in (result.probabilities, MODEL(y, index, mask))
    )
    assert both > graph - 0.015 and result.estimated_accuracy < both + 0.06


def test_a_hard_prior_that_gets_every_label_right_does_not_raise_the_estimate():
    y, guess = torch.randint(3, (2, 2000))
    guess[:500] = y[:500]
    index, prior = torch.randint(2000, (2, 8000)), torch.eye(3)[guess]
    assert MODEL.solve(y, index, torch.arange(500), prior=prior).estimated_accuracy < 0.5


def test_a_useless_hard_prior_is_not_believed_on_a_useless_graph():
    y, prior = torch.randint(3, (2000,)), torch.eye(3)[torch.randint(3, (2000,))]
    found = MODEL(y, torch.randint(2000, (2, 8000)), torch.arange(500), prior=prior)
    assert found[500:].amax(1).mean() < 0.5


@pytest.mark.parametrize(("stray", "gain"), [(1.0, -0.02), (0.4, 0.08)])
def test_labels_picked_among_a_model_s_errors_do_not_discredit_it(stray, gain):
    y, index, x = communities((1000, 1000, 1000), links=3, stray=stray, signal=0.8)
    prior = (3.2 * x[:, :3]).softmax(1)
    wrong = (prior.argmax(1) != y).nonzero()[:, 0]
    mask = torch.zeros(3000, dtype=torch.bool).index_fill(
        0, wrong[torch.randperm(len(wrong))[:60]], True
    )
    found = MODEL(y, index, mask, prior=prior)
    assert accuracy(found[~mask], y[~mask]) > accuracy(prior[~mask], y[~mask]) + gain


@pytest.mark.parametrize("sharpness", [3.2, 100])
@pytest.mark.parametrize("count", [2, 5, 20])
def test_a_few_corrections_do_not_discredit_a_model(count, sharpness):
    for stray in 1.0, 0.7:
        y, index, x = communities((1000, 1000, 1000), links=3, stray=stray, signal=0.8)
        prior = (sharpness * x[:, :3]).softmax(1)
        wrong = (prior.argmax(1) != y).nonzero()[:, 0]
        found = MODEL(y, index, wrong[torch.randperm(len(wrong))[:count]], prior=prior)
        assert accuracy(found, y) > accuracy(prior, y) - 0.01


@pytest.mark.parametrize("edges", ["none", "few", "star"])
def test_corrections_keep_a_prior_where_the_graph_says_nothing(edges):
    y, index, x = communities((500, 500, 500), signal=0.75)
    star = torch.stack([torch.zeros_like(y), torch.arange(1500)])
    index, prior = (
        {"none": index[:, :0], "few": index[:, ::80], "star": star}[edges],
        x[:, :3].mul(2).softmax(1),
    )
    mask = (prior.argmax(1) != y) & (torch.rand(1500) < 0.12)
    found = MODEL(y, index, mask, prior=prior)
    assert accuracy(found[~mask], y[~mask]) > accuracy(prior[~mask], y[~mask]) - 0.01


def test_corrections_spread_where_a_model_errs_throughout():
    groups, index, _ = communities([100] * 12, stray=0.02)
    y = groups % 3
    prior = (2 * indicator(y.where(groups > 1, y + 1))).softmax(1).float()
    found = MODEL(y, index, torch.arange(0, 200, 20), prior=prior)
    assert accuracy(found[:200], y[:200]) > 0.8 and accuracy(found[200:], y[200:]) > 0.95


def test_corrections_teach_a_weak_model_what_a_good_graph_shows():
    y, index, x = communities((500, 500, 500), stray=0.3, signal=0.35)
    prior = x[:, :3].softmax(1)
    wrong = (prior.argmax(1) != y).nonzero()[:, 0]
    nodes = wrong[torch.randperm(len(wrong))[:60]]
    assert accuracy(MODEL(y, index, nodes, prior=prior), y) > accuracy(MODEL(y, index, nodes), y)


def test_corrections_do_not_spoil_a_model_that_has_read_the_graph():
    y, index, x = communities((1000, 1000, 1000), links=2, stray=0.3, signal=0.4)
    edges = to_undirected(index)
    prior = (10 * APPNP(8, 0.1)(x[:, :3], edges)).softmax(1)
    mask = (prior.argmax(1) != y) & (torch.rand(3000) < 0.5)
    found = MODEL(y, edges, mask, prior=prior)
    assert accuracy(found[~mask], y[~mask]) > accuracy(prior[~mask], y[~mask]) - 0.005


@pytest.mark.parametrize(("classes", "labels"), [(5, 2), (10, 5)])
def test_a_useless_prior_that_misses_every_label_leaves_the_graph_its_say(classes, labels):
    y, index, _ = communities([100] * classes, stray=0.1)
    nodes, logits = (torch.arange(len(y)) % 100 < labels), torch.randn(len(y), classes)
    logits[nodes] = torch.eye(classes)[y[nodes] - 1] * 2
    assert accuracy(MODEL(y, index, nodes, prior=logits.softmax(1)), y) > 0.95


def test_an_honest_but_overconfident_prior_is_kept_on_a_useless_graph():
    for _ in range(8):
        y, index, x = communities((1000, 1000, 1000), links=3, stray=1.0, signal=0.8)
        prior, rest = (80 * x[:, :3]).softmax(1), torch.arange(3000) % 6 > 0
        found = MODEL(y, index, ~rest, prior=prior)
        assert accuracy(found[rest], y[rest]) > accuracy(prior[rest], y[rest]) - 0.01


@pytest.mark.parametrize("name", ["x", "prior"])
@pytest.mark.parametrize("step", [2, 3])
def test_evenly_placed_labels_do_not_force_useless_edges_on_telling_features(step, name):
    y, rest = torch.randint(3, (3600,)), torch.arange(3600) % step > 0
    x = torch.randn(3600, 3) + 2 * torch.eye(3)[y]
    found = MODEL(y, path(3600), ~rest, **{name: x if name == "x" else (2 * x).softmax(1)})
    assert accuracy(found[rest], y[rest]) > accuracy(x[rest], y[rest]) - 0.015
