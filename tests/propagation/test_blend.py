"""The blend, on problems whose best answer is known."""

import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn.functional import nll_loss
from torch_geometric.utils import grid, to_undirected

from pyg_mer import ImbalancedLabelPropagation
from pyg_mer.propagation import blend, constants, experts
from pyg_mer.propagation.problem import read_problem
from pyg_mer.propagation.solver import Stopping
from pyg_mer.propagation.splits import Splits, node_keys
from pyg_mer.propagation.weights import Expected, fit_weights
from tests.propagation.oracles import assert_close, communities, indicator, path

MODEL = ImbalancedLabelPropagation()


def accuracy(found, y, nodes):
    """On the nodes without a label."""
    rest = torch.ones_like(y, dtype=torch.bool).index_fill(0, nodes, False)
    return float((found.argmax(1) == y)[rest].double().mean())


def random_edges(size, links=5):
    return to_undirected(torch.randint(size, (2, links * size)))


def sample(y, count):
    return torch.randperm(len(y))[:count]


def out_of_fold_and_experts(monkeypatch, model, y, index, nodes, place, **evidence):
    """A label's `out_of_fold`, and the scores of both rounds' experts for its node behind it."""
    found = []

    def spy(experts, hypotheses, splits):
        if nodes[place] not in splits.nodes:
            found.append({name: each[nodes[place]].clone() for name, each in experts.items()})
        return fit_weights(experts, hypotheses, splits)

    monkeypatch.setattr(blend, "fit_weights", spy)
    return model.solve(y, index, nodes, **evidence).out_of_fold, found


@pytest.mark.parametrize("place", [0, 17, 44])
@pytest.mark.parametrize("mode", ["graph", "x", "prior", "soft", "tags", "balanced"])
def test_a_node_s_own_label_does_not_move_its_out_of_fold_scores(mode, place, monkeypatch):
    (y, index, x), nodes = communities(), torch.arange(0, 180, 4)
    evidence = {"graph": {}, "prior": {"prior": x[:, :3].softmax(1)}}.get(mode, {"x": x})
    model = ImbalancedLabelPropagation(multilabel=mode == "tags", balanced=mode == "balanced")
    changed = y.clone()
    changed[nodes[place]] = (y[nodes[place]] + 1) % 3
    rows = {"soft": 0.1 + 0.7 * torch.eye(3), "tags": torch.eye(3)}.get(mode, torch.arange(3))
    (before, first), (after, second) = (
        out_of_fold_and_experts(monkeypatch, model, rows[each], index, nodes, place, **evidence)
        for each in (y, changed)
    )
    assert torch.equal(after[place], before[place])
    assert (after - before).abs().max() > 1e-3  # Other folds do see it.
    assert {"label density", "neighbours"} <= first[-1].keys() and "neighbours" not in first[0]
    torch.testing.assert_close(second, first, rtol=0, atol=0)


def test_out_of_fold_is_the_answer_without_the_label():
    (y, index, _), nodes = communities(), torch.tensor([0, 1, 100, 101])
    result = MODEL.solve(y, index, nodes, num_classes=2)
    # With four labels, each is a fold. The degrees' landmarks may differ.
    for place, node in enumerate(nodes):
        assert_close(result.out_of_fold[place], MODEL(y, index, nodes[nodes != node])[node], 0.02)


def test_random_labels_on_a_lattice_are_estimated_at_chance():
    tags, nodes = torch.rand(400, 40) < 0.5, torch.randperm(400)[:200]
    result = ImbalancedLabelPropagation(multilabel=True).solve(tags, grid(20, 20)[0], nodes)
    assert result.estimated_accuracy == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("solved_directly_up_to", [1, 300])
def test_a_ridge_expert_equals_its_closed_form(solved_directly_up_to, monkeypatch):
    monkeypatch.setattr(constants, "MANY_LABELS", solved_directly_up_to)
    (y, index, x), nodes = communities(), torch.arange(0, 180, 4)
    problem = read_problem(y, index, nodes, torch.ones(index.size(1)).double(), None)
    splits, x = Splits(problem.labels, node_keys(problem), 5), x.double()
    found = experts.ridge(x, splits, 1e-24)[:, 2, 0]
    seen = nodes[splits.fold != 2]
    rows, Y = x - x[seen].mean(0), indicator(y)[seen]
    targets = (Y - Y.mean(0)) / splits.shares[2].sqrt()
    gram = rows[seen].T @ rows[seen] + torch.eye(12)
    expected = rows @ torch.linalg.solve(gram, rows[seen].T @ targets)
    expected -= expected.mean(1, keepdim=True)
    assert_close(found / found.norm(), expected / expected.norm(), 1e-7)


def test_the_weights_of_a_true_logistic_model_are_recovered():
    scores, offsets = torch.randn(3, 9000, 4), torch.tensor([1.0, 0, -0.5, -0.5])
    y = (1.5 * scores[0] - 0.7 * scores[1] + offsets).softmax(1).multinomial(1)
    problem = read_problem(y, path(2), None, None, None)
    splits = Splits(problem.labels, node_keys(problem), 2)
    given = {str(n): each[:, None, None].expand(-1, 3, 1, 4) for n, each in enumerate(scores)}
    one = torch.ones(1, 1)
    found = fit_weights(given, Expected([{"2": 0.5}], torch.zeros(1), one, one), splits)
    assert_close(torch.cat([*found.of_experts.values()])[:, 0], torch.tensor([1.5, -0.7, 0]), 0.05)
    assert_close(found.offsets[0] - found.offsets.mean(), offsets, 0.1)


def test_random_labels_are_estimated_at_chance():
    y, x = torch.randint(4, (3000,)), torch.randn(3000, 200)
    result = MODEL.solve(y, random_edges(3000), sample(y, 2000), x=x)
    assert result.estimated_accuracy < 0.28
    assert result.probabilities.amax(1).sort().values[:1000].mean() < 0.29


@pytest.mark.parametrize("features", [False, True])
def test_the_result_says_how_good_it_is(features, device):
    y, index, x = (each.to(device) for each in communities((1500, 900, 600), 3, 0.5, 0.4))
    nodes = sample(y, 900).to(device)
    result = MODEL.solve(y, index, nodes, x=x if features else None)
    assert torch.equal(result.labelled, nodes.sort().values)
    right = result.out_of_fold.argmax(1) == y[result.labelled]
    assert result.estimated_accuracy == pytest.approx(float(right.double().mean()))
    true = accuracy(result.probabilities, y, nodes)
    assert result.estimated_accuracy == pytest.approx(true, abs=0.04) and 0.6 < true < 0.95
    sureness = result.probabilities.amax(1).index_fill(0, nodes, 0).sum() / 2100
    assert float(sureness) == pytest.approx(true, abs=0.03)
    assert ("own features" in result.weights) == features


def test_the_weights_name_what_decides():
    y, index, x = communities((900, 500, 400), signal=0.0)
    nodes, noise = sample(y, 900), random_edges(1800)
    for graph, rows, share in (index, x, (0, 0.2)), (noise, x + torch.eye(3, 12)[y], (0.8, 1)):
        weights = MODEL.solve(y, graph, nodes, x=rows).weights
        of_x = sum(abs(weight) for name, weight in weights.items() if "features" in name)
        assert share[0] < of_x / sum(map(abs, weights.values())) < share[1]


def test_a_fixed_gamma_cross_validates_nothing():
    result = ImbalancedLabelPropagation(0.2).solve(torch.tensor([0, -1, 1]), path(3))
    assert result.out_of_fold is result.estimated_accuracy is result.weights is None


@pytest.mark.parametrize("columns", [10, 100])
def test_noise_does_not_spoil_a_dense_graph(columns):
    y, index, _ = communities((400, 300, 300), links=20, stray=0.75)
    nodes, x = sample(y, 300), torch.randn(1000, columns)
    alone, both = (accuracy(MODEL(y, index, nodes, x=each), y, nodes) for each in (None, x))
    assert both > alone - 0.015 and alone > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_random_edges_do_not_spoil_features(seed):
    torch.manual_seed(seed)
    y = torch.randint(4, (3000,))
    x, nodes = 1.2 * torch.eye(4, 10)[y] + torch.randn(3000, 10), sample(y, 600)
    best = accuracy(x[:, :4], y, nodes)
    assert accuracy(MODEL(y, random_edges(3000), nodes, x=x), y, nodes) > best - 0.025


def test_links_between_unlike_nodes_get_a_negative_weight():
    y, index = torch.arange(2000) % 2, random_edges(2000, 8)
    index = index[:, (y[index[0]] != y[index[1]]) | (torch.rand(index.size(1)) < 0.2)]
    nodes = sample(y, 200)
    result = MODEL.solve(y, to_undirected(index), nodes)
    assert accuracy(result.probabilities, y, nodes) > 0.85
    assert result.weights["neighbours"] < 0


@pytest.mark.parametrize("x", [None, torch.tensor([[0.0], [1], [-1], [0.5], [-0.5]])])
@pytest.mark.parametrize(("weights", "expected"), [([1, 1, 1, 50], 1), ([50, 50, 50, 1], 0)])
def test_a_node_follows_its_heavy_edges(weights, expected, x):
    star, y = torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]]), torch.tensor([-1, 0, 0, 0, 1])
    assert MODEL(y, star, None, torch.tensor(weights), x=x)[0].argmax() == expected


def test_heavy_edges_count_for_more():
    y, index, _ = communities((300, 300), stray=0.0)
    index, nodes = torch.cat([index, torch.randint(600, (2, 20_000))], 1), sample(y, 20)
    weight = torch.ones(index.size(1)).index_fill(0, torch.arange(2400), 100)
    with_weights, without = (accuracy(MODEL(y, index, nodes, w), y, nodes) for w in (weight, None))
    assert with_weights > 0.98 and without < 0.7


def test_a_column_with_a_heavy_tail_decides():
    size = torch.randn(4000)
    y, x = (size > 1.5).long(), torch.cat([(3 * size).exp()[:, None], torch.randn(4000, 3)], 1)
    found = MODEL(y, random_edges(4000, 10), sample(y, 150), x=x)
    assert average_precision_score(y, found[:, 1]) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_few_telling_columns_are_found_among_many(seed):
    torch.manual_seed(seed)
    y, index, _ = communities((700, 700, 700), links=3, stray=0.6)
    x, nodes = torch.randn(2100, 300), sample(y, 45)
    x[:, :3] += 2 * indicator(y)
    assert accuracy(MODEL(y, index, nodes, x=x), y, nodes) > accuracy(x[:, :3], y, nodes) - 0.03


@pytest.mark.parametrize("features", [False, True])
def test_probabilities_approach_the_true_odds(features):
    x = torch.randn(8000, 3)
    odds = (2 * x[:, 1] - 4).sigmoid()
    y = odds.bernoulli().long()
    found = MODEL(y, random_edges(8000), torch.arange(4000), x=x if features else None)[4000:]
    best = odds[4000:] if features else y.float().mean().expand(4000)
    least = nll_loss(torch.stack([1 - best, best], 1).log(), y[4000:])
    assert nll_loss(found.log(), y[4000:]) < least * (1.1 if features else 1.02)
    assert float(found[:, 1].mean()) == pytest.approx(float(y[:4000].float().mean()), rel=0.1)


def test_labels_that_favour_a_class_do_not_inflate_it():
    y, index, _ = communities((800, 800, 800), links=3, stray=0.35)
    nodes = torch.cat([torch.arange(200), torch.arange(800, 825), torch.arange(1600, 1625)])
    found = MODEL(y, index, nodes).argmax(1)
    assert (found == 0).double().mean() < 0.45


def test_balanced_finds_more_of_a_rare_class():
    x = torch.randn(4000, 2)
    y, index = (x[:, 0] + torch.randn(4000) > 2.2).long(), random_edges(4000)
    plain, balanced = (
        ImbalancedLabelPropagation(balanced=flag)(y, index, torch.arange(1500), x=x)[1500:].argmax(
            1
        )
        for flag in (False, True)
    )
    rare = y[1500:] == 1
    assert plain[rare].double().mean() < 0.4 and balanced[rare].double().mean() > 0.75
    assert balanced[~rare].double().mean() < 0.25


def test_soft_labels_keep_their_scale():
    index, place = grid(40, 40)
    share = 0.7 + 0.05 * (place[:, 0] / 5).sin() + 0.03 * (place[:, 1] / 4).cos()
    found = MODEL(torch.stack([share, 1 - share], 1), index, sample(share, 300))[:, 0]
    assert (found - share).square().mean() < 0.1 * share.var()


def test_positive_labels_alone_are_ranked_by_their_features(device):
    y, x = (torch.arange(2000) < 100).long(), torch.randn(2000, 4)
    x[:, 2] -= 4 * y
    given = (each.to(device) for each in (y, random_edges(2000), torch.arange(25)))
    ranking = MODEL.solve(*given, x=x.to(device)).ranking[:, 1].cpu()
    assert average_precision_score(y[25:], ranking[25:]) > 0.8
    assert float(ranking.mean()) == pytest.approx(1)


def test_a_memorised_prior_proves_nothing():
    y, index, x = communities((900, 500, 400), links=3, stray=0.4, signal=0.5)
    nodes, logits = sample(y, 150), x[:, :3].clone()
    logits[nodes] += 4 * indicator(y)[nodes]
    result = MODEL.solve(y, index, nodes, prior=logits.softmax(1))
    true, alone = (
        accuracy(each, y, nodes) for each in (result.probabilities, MODEL(y, index, nodes))
    )
    assert true > max(alone, accuracy(logits, y, nodes)) + 0.03
    assert result.estimated_accuracy < true + 0.03 and "prior" not in result.weights


def test_a_large_problem_is_cut_back_and_still_solved(monkeypatch):
    monkeypatch.setattr(constants, "BUDGET", 2**12)
    y, index, x = communities((900, 500, 400))
    nodes = sample(y, 100)
    assert accuracy(MODEL(y, index, nodes, x=x), y, nodes) > 0.95


def test_all_nodes_may_be_labelled():
    y, index, x = communities(signal=2.0)
    for evidence in {}, {"x": x}, {"prior": x[:, :3].softmax(1)}:
        result = MODEL.solve(y, index, **evidence)
        assert result.estimated_accuracy > 0.9 and result.scores.isfinite().all()


@pytest.mark.parametrize("progress", [None, True, False])
def test_progress(progress, capsys, monkeypatch):
    monkeypatch.setattr("pyg_mer.progress.QUIET_SECONDS", 0)
    y, index, x = communities()
    ImbalancedLabelPropagation(progress=progress)(y, index, sample(y, 30), x=x)
    shown = capsys.readouterr().err
    assert not shown if progress is False else "Label propagation" in shown


@pytest.mark.parametrize("unit", [1e-3, 1, 50])
@pytest.mark.parametrize("features", [False, True])
def test_a_small_row_counts_for_little(features, unit):
    y, index, x = communities((700, 700, 600), stray=0.3, signal=0.5)
    sure, doubtful = torch.arange(0, 2000, 67), torch.arange(1, 2000, 7)
    rows = torch.zeros(2000, 3)
    rows[doubtful] = 1e-3 * torch.eye(3)[torch.randint(3, doubtful.shape)]
    rows[sure] = torch.eye(3)[y[sure]]
    nodes, x = torch.cat([sure, doubtful]), x if features else None
    alone, result = MODEL(y, index, sure, x=x), MODEL.solve(unit * rows, index, x=x)
    assert accuracy(result.probabilities, y, nodes) > accuracy(alone, y, nodes) - 0.04
    assert result.estimated_accuracy > 0.6


def test_noise_does_not_spoil_components_with_one_label_each():
    y, nodes = (torch.rand(60) < 0.4).long().repeat_interleave(20), torch.arange(0, 1200, 20)
    index = to_undirected(torch.randint(20, (2, 3600)) + nodes.repeat(60))
    assert accuracy(MODEL(y, index, nodes, x=torch.randn(1200, 5)), y, nodes) > 0.95


def test_a_ranking_from_positives_ignores_later_changes_to_x():
    y, index, x = communities()
    result, expected = (MODEL.solve(y, index, torch.arange(9), x=each) for each in (x, x.clone()))
    x.normal_()
    assert torch.equal(result.ranking, expected.ranking) and result.estimated_accuracy is None


@pytest.mark.parametrize("form", ["dense", "sparse", "NumPy", "prior"])
def test_a_result_ignores_later_changes_to_its_inputs(form):
    y, index, x = communities()
    x = x.softmax(1) if form == "prior" else x.relu()
    own = [y, index, torch.arange(0, 180, 4), torch.rand(index.size(1))]
    given = {"sparse": x.to_sparse_csr(), "NumPy": x.numpy()}.get(form, x)
    name = "prior" if form == "prior" else "x"
    result, expected = (MODEL.solve(*own, **{name: given}) for _ in range(2))
    expected = expected.with_gamma(0.3).probabilities, expected.out_of_fold, expected.ranking
    for each in *own, *([given.values(), given.col_indices()] if form == "sparse" else [x]):
        each.copy_(each.flip(0))
    found = result.with_gamma(0.3).probabilities, result.out_of_fold, result.ranking
    assert all(map(torch.equal, found, expected))


def test_solve_and_forward_give_the_same_probabilities():
    (y, index, x), nodes = communities(), torch.arange(0, 180, 4)
    assert torch.equal(MODEL.solve(y, index, nodes, x=x).probabilities, MODEL(y, index, nodes, x=x))


@pytest.mark.parametrize("features", [False, True])
def test_one_label_in_each_of_many_linked_clusters_is_followed(features):
    y, nodes = (torch.rand(100) < 0.2).long().repeat_interleave(20), torch.arange(0, 2000, 20)
    index = torch.cat(
        [torch.randint(20, (2, 8000)) + nodes.repeat(80), random_edges(2000, 1)[:, ::10]], 1
    )
    found = MODEL(y, to_undirected(index), nodes, x=torch.randn(2000, 5) if features else None)
    assert (found.argmax(1)[y == 1] == 1).double().mean() > 0.9 and accuracy(found, y, nodes) > 0.95


@pytest.mark.parametrize("given", [None, "x", "prior"])
@pytest.mark.parametrize("labelled", [20, 50, 100])
def test_labels_are_followed_where_only_some_clusters_have_one(labelled, given):
    y, first = torch.arange(4000) // 20 % 2, torch.arange(0, 4000, 20)
    nodes, near = first[:labelled], slice(20 * labelled)
    for _ in range(3):
        inside = torch.randint(20, (2, 16_000)) + first.repeat(80)
        index = to_undirected(torch.cat([inside, torch.randint(4000, (2, 800))], 1))
        noise = {given: torch.randn(4000, 2).softmax(1)} if given else {}
        assert accuracy(MODEL(y, index, nodes, **noise)[near], y[near], nodes) > 0.97


def test_noise_costs_nothing_in_most_draws_of_ten_labels():
    gains, nodes = [], torch.arange(0, 1000, 100)
    for _ in range(30):
        y, index, x = communities((500, 500), signal=0.0)
        both, alone = (accuracy(MODEL(y, index, nodes, x=each), y, nodes) for each in (x, None))
        gains.append(both - alone)
    assert torch.tensor(gains).median() > -0.005


def test_evenly_placed_labels_of_alternating_classes_are_followed():
    y, nodes = torch.arange(840) // 21 % 2, torch.arange(10, 840, 21)
    assert accuracy(MODEL(y, path(840), nodes), y, nodes) > 0.95
    index, place = grid(60, 60)
    y, nodes = (place.long() // 10).sum(1) % 2, (place % 10 == 5).all(1).nonzero()[:, 0]
    assert accuracy(MODEL(y, index, nodes), y, nodes) > 0.88


def test_labels_at_isolated_nodes_do_not_make_a_random_sample_look_evenly_placed():
    y, shares = torch.arange(3000) % 2, []
    for _ in range(5):
        problem = read_problem(y, random_edges(1200), torch.randperm(3000)[:100], None, None)
        splits = Splits(problem.labels, node_keys(problem), 4)
        untested = experts.diffusion(problem, splits, None, "auto", Stopping(1e-6, 1000))[1]
        shares.append(untested[:1200, 0].mean())
    assert sum(shares) / len(shares) < 0.1


def test_isolated_nodes_do_not_hide_that_labels_are_evenly_placed():
    y, nodes = torch.arange(1260) // 21 % 2, torch.arange(10, 840, 21)
    assert accuracy(MODEL(y, path(840), nodes)[:840], y[:840], nodes) > 0.95


def test_positives_as_tags_are_ranked_as_those_of_a_class():
    y, _, x = communities((900, 100), signal=2.0)
    index, nodes = random_edges(1000), torch.arange(970, 1000)
    tags = torch.stack([y, torch.arange(1000) % 2, y], 1)
    found = ImbalancedLabelPropagation(multilabel=True).solve(tags, index, nodes, x=x).ranking
    expected = MODEL.solve(0 * y, index, nodes, x=x).ranking
    assert_close(found[:, ::2], expected.expand(-1, 2), 1e-2)
    assert average_precision_score(y[:970], found[:970, 0]) > 0.8


@pytest.mark.parametrize("count", [30, 100, 200])
def test_a_decisive_feature_ranks_the_other_positives_first(count):
    y, _, x = communities((2700, 300), signal=4.0)
    nodes, rest = torch.arange(3000 - count, 3000), slice(3000 - count)
    found = MODEL.solve(0 * y, random_edges(3000), nodes, x=x).ranking
    assert average_precision_score(y[rest], found[rest, 0]) > 0.98


@pytest.mark.parametrize("count", [3, 10, 30, 100])
def test_noise_does_not_spoil_a_ranking_from_positives(count):
    y, index, x = communities((1300, 500, 200), signal=0.0)
    nodes, rest = torch.arange(2000 - count, 2000), slice(2000 - count)
    alone, both = (
        average_precision_score(
            y[rest] == 2, MODEL.solve(0 * y, index, nodes, x=each).ranking[rest, 0]
        )
        for each in (None, x)
    )
    assert alone > 0.7 and both > alone - 0.03


def test_a_node_follows_its_heavy_edges_once_a_few_labels_bear_them_out():
    # In each star, the centre and one leaf share a class, and three light leaves have the other.
    centres, classes = torch.arange(0, 100, 5), torch.arange(20) % 2
    y = (classes[:, None] ^ torch.tensor([0, 1, 1, 1, 0])).flatten()
    leaves = (centres[:, None] + torch.arange(1, 5)).flatten()
    index, weight = torch.stack([leaves // 5 * 5, leaves]), torch.tensor([1, 1, 1, 50.0]).repeat(20)
    found = MODEL(y, index, torch.cat([leaves, centres[:10]]), weight)
    assert torch.equal(found[centres].argmax(1), classes)


def test_renumbering_changes_nothing_where_only_the_features_tell_nodes_apart():
    y, _, x = communities((300, 200, 100), signal=0.4)
    index, nodes = to_undirected(torch.arange(600).view(2, 300)), sample(y, 60)
    order = torch.randperm(600)
    place = order.argsort()
    found = MODEL(y[order], place[index], place[nodes], x=x[order])[place]
    assert_close(found, MODEL(y, index, nodes, x=x), 1e-3)
