from functools import cache

import numpy as np
import pytest
import torch
from torch_geometric.utils import grid

from benchmarks.harness import LOADERS, load
from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation, knn_affinity
from tests.graphs import FORMATS, KINDS, in_format, random_graph
from tests.propagation.oracles import (
    EXACT,
    affinity,
    algorithm_2,
    assert_close,
    circles,
    connected_graph,
    equation_3_8,
    indicator,
    path,
    some_labels,
    terms,
)


def solve(y, index, weight=None, gamma=0.2, **options):
    return ImbalancedLabelPropagation(gamma, **EXACT | options).solve(y, index, None, weight)


@pytest.mark.parametrize("gamma", [0.01, 0.2, 1.5])
def test_equals_equation_3_8_and_algorithm_2(gamma, device):
    y, (index, weight) = some_labels(device), connected_graph(device=device)
    scores = solve(y, index, weight, gamma, decay=0).scores
    A = affinity(index, weight, 12)
    assert_close(scores, equation_3_8(A, indicator(y), gamma))
    assert_close(scores, algorithm_2(A, indicator(y), gamma, steps=3000))


def test_bipartite_graph_on_which_algorithm_2_oscillates(device):
    y, index, weight = some_labels(), path(12), torch.ones(11, dtype=torch.float64)
    A, Y = affinity(index, weight, 12), indicator(y)
    assert (algorithm_2(A, Y, 0.2, 1000) - algorithm_2(A, Y, 0.2, 1001)).abs().max() > 0.01
    result = solve(y.to(device), index.to(device), weight.to(device), decay=0)
    assert_close(result.scores, equation_3_8(A, Y, 0.2))


def test_disconnected_graph_on_which_algorithm_2_diverges():
    y, index = some_labels(), torch.cat([path(6), path(6) + 6], dim=1)
    A, Y = affinity(index, None, 12), indicator(y)
    assert algorithm_2(A, Y, 0.2, 2000).max() > 1.8 * algorithm_2(A, Y, 0.2, 1000).max()
    scores = solve(y, index, torch.ones(10, dtype=torch.float64), decay=0).scores
    for part in (slice(0, 6), slice(6, 12)):
        assert_close(scores[part], equation_3_8(A[part, part], Y[part], 0.2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("decay", [0, 0.01, 0.5])
@pytest.mark.parametrize("balanced", [False, True])
def test_equals_the_dense_solution_on_any_graph(kind, decay, balanced, device):
    y, (index, weight) = some_labels(device), random_graph(kind, device=device)
    result = solve(y, index, weight, decay=decay, balanced=balanced)
    Y = indicator(y)
    Z, b, counts = terms(affinity(index, weight, 12), Y, decay)
    scores = Z / counts.clamp(min=1) if balanced else 0.2 * Z + b
    reached, free = counts.any(1), counts.any(1) & ~Y.any(1)
    assert result.converged and result.residual < 1e-10
    assert torch.equal(result.reached.cpu(), reached)
    assert_close(result.scores, scores)

    probabilities = result.probabilities.cpu()
    assert_close(probabilities.sum(1), torch.ones(12))
    assert_close(probabilities[:7], Y[:7])
    assert_close(probabilities[~reached], (Y.sum(0) / Y.sum()).expand(12, 3)[~reached])
    assert (probabilities[7:] > 0).all()
    best = scores.masked_fill(counts == 0, -torch.inf).argmax(1)
    assert torch.equal(result.predictions.cpu()[free], best[free])


def test_probabilities_follow_their_formula():
    y, (index, weight) = some_labels(), connected_graph()
    result = solve(y, index, weight)
    centred = result.scores - result.scores.mean(1, keepdim=True)
    size = centred.square().mean(1, keepdim=True).sqrt()
    expected = (2 * centred / size.hypot(size.sqrt().mean() ** 2)).softmax(1)
    assert_close(result.probabilities[7:], expected[7:])


def test_rounding_does_not_turn_ties_into_confidence(device):
    y = torch.tensor([-1, 0, 1, 2] + [-1] * 9, device=device)
    star = torch.stack([torch.zeros(12).long(), torch.arange(1, 13)]).to(device)
    out = ImbalancedLabelPropagation()(y, star)
    assert_close(out[y < 0], torch.full((10, 3), 1 / 3), 1e-2)


def test_a_class_without_a_label_nearby_never_wins():
    y = torch.tensor([1] + [-1] * 39 + [0] * 50)
    result = solve(y, path(40), torch.ones(39, dtype=torch.float64), gamma=2)
    assert result.scores[39, 1] < result.scores[39, 0] == 0
    assert (result.predictions[:40] == 1).all()


@pytest.mark.filterwarnings("ignore:All labels are of one class")
@pytest.mark.parametrize("options", [{}, {"balanced": True}, {"decay": 0}])
@pytest.mark.parametrize(
    ("y", "edges", "expected"),
    [
        ([0], [], [[1]]),
        ([0, -1, 0, -1], [[0, 1], [1, 2]], [[1]] * 4),
        ([1, -1, -1], [[0, 1]], [[0, 1]] * 3),
        ([0, 1, 1, 1, -1], [], [[1, 0], [0, 1], [0, 1], [0, 1], [0.25, 0.75]]),
        ([0, 1, 1], [[0, 1], [1, 2]], [[1, 0], [0, 1], [0, 1]]),
        ([0, -1, 1], [[0, 1], [1, 2]], [[1, 0], [0.5, 0.5], [0, 1]]),
    ],
    ids=["one node", "one class", "one used class", "edgeless", "all labelled", "tie"],
)
def test_degenerate_input(y, edges, expected, options, device):
    index = torch.tensor(edges, dtype=torch.long, device=device).view(-1, 2).T
    out = ImbalancedLabelPropagation(**options)(torch.tensor(y, device=device), index)
    assert_close(out, torch.tensor(expected), 1e-3)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_graph_format_agrees(name, weighted, device):
    y, (index, weight) = some_labels(device), random_graph("duplicated", device=device)
    weight = weight if weighted else None
    model, (given, values) = ImbalancedLabelPropagation(), in_format(name, index, weight, 12)
    assert_close(model(y, given, None, values), model(y, index, None, weight), 1e-5)


def test_direction_does_not_matter_to_a_fixed_gamma():
    model, y, once = ImbalancedLabelPropagation(0.2), some_labels(), path(12)
    both = model(y, torch.cat([once, once.flip(0)], dim=1))
    assert torch.equal(model(y, once), both) and torch.equal(model(y, once.flip(0)), both)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_other_components_change_no_score_of_a_fixed_gamma(scale):
    y, (index, weight) = some_labels(), connected_graph()
    model, weight = ImbalancedLabelPropagation(0.2), weight.float()
    alone = model.solve(y, index, None, weight)
    together = model.solve(
        torch.cat([y, torch.tensor([2, 2, 1] + [-1] * 47)]),
        torch.cat([index, path(50) + 12], dim=1),
        edge_weight=torch.cat([weight, torch.full((49,), float(scale))]),
    )
    assert_close(together.scores[:12], alone.scores, 1e-5)
    assert_close(together.probabilities[:12], alone.probabilities, 1e-4)


@pytest.mark.parametrize("faint", [1e-8, 1e-16, 1e-44])
def test_a_faintly_attached_label_does_not_spoil_the_rest(faint):
    index, weight = connected_graph(60, 200)
    weight[(index == 0).any(0)] = faint
    y = torch.cat([some_labels(), torch.full((48,), -1)])
    model = ImbalancedLabelPropagation()
    single, double = (model.solve(y, index, None, w) for w in (weight.float(), weight))
    assert single.converged
    assert_close(single.probabilities, double.probabilities, 1e-4)


def test_a_sweep_equals_fresh_solves(device):
    y, (index, weight) = some_labels(device), random_graph("disconnected", device=device)
    for first in (solve(y, index, weight, "auto"), solve(y, index, weight, balanced=True)):
        for gamma in (0.003, 1):
            swept, fresh = first.with_gamma(gamma), solve(y, index, weight, gamma)
            assert swept.gamma == gamma
            assert_close(swept.scores, fresh.scores)
            assert_close(swept.probabilities, fresh.probabilities)
    with pytest.raises(ValueError, match="'gamma'"):
        first.with_gamma(0)


def test_automatic_gamma_rescues_imbalanced_circles():
    x, y = circles(noise=0.1)
    index, weight = knn_affinity(x)
    mask = torch.cat([torch.arange(7), torch.tensor([600])])
    result = ImbalancedLabelPropagation().solve(y, index, mask, weight)
    auto, fixed = ((r.predictions == y).float().mean() for r in (result, result.with_gamma(0.2)))
    assert result.gamma is None and auto > 0.9 and auto > fixed + 0.2
    assert result.predictions[y == 1].float().mean() > 0.8


def test_automatic_gamma_rescues_noisy_unweighted_circles():
    x, y = circles(noise=0.15)
    index, weight = knn_affinity(x, 20, bandwidth=None)
    mask = torch.cat([torch.arange(19), torch.tensor([600])])
    result = ImbalancedLabelPropagation().solve(y, index, mask, weight)
    auto, fixed = ((r.predictions == y).float().mean() for r in (result, result.with_gamma(0.2)))
    assert auto > 0.9 and auto > fixed + 0.2


def test_running_out_of_steps_warns():
    with pytest.warns(RuntimeWarning, match="did not converge.*after 2 iterations"):
        result = ImbalancedLabelPropagation(max_iter=2).solve(some_labels(), path(12))
    assert not result.converged and result.iterations == 2 and result.residual > 0.01
    assert not result.with_gamma(1).converged


def test_a_system_too_hard_for_float32_is_solved_in_float64():
    y, weight = torch.tensor([0] + [-1] * 10 + [1]), torch.rand(11) + 0.5
    weight[5] = 1e-9
    model = ImbalancedLabelPropagation(0.2, decay=0, max_iter=500)
    single, double = (model.solve(y, path(12), None, w) for w in (weight, weight.double()))
    assert single.converged and single.scores.dtype == torch.float32
    assert_close(single.scores, double.scores, 1e-3)


def test_a_path_longer_than_the_limit_on_the_steps_converges():
    y = torch.tensor([0] + [-1] * 29_999 + [1])
    result = LaplacianLabelPropagation("gfhf", class_mass=False).solve(
        y, path(30_001), None, torch.ones(30_000, dtype=torch.float64)
    )
    assert result.converged
    assert_close(result.probabilities[:, 1], torch.linspace(0, 1, 30_001).double(), 1e-3)


@pytest.mark.parametrize("model", [ImbalancedLabelPropagation(), LaplacianLabelPropagation("gfhf")])
def test_a_huge_hub_converges(model):
    leaves, y = torch.arange(1, 300_000), torch.full((300_000,), -1)
    y[1:5] = torch.tensor([0, 0, 0, 1])
    result = model.solve(y, torch.stack([0 * leaves, leaves]), None, torch.full((299_999,), 0.3))
    assert result.converged and not result.predictions[5:].any()


@pytest.mark.parametrize(
    ("given", "used"),
    [(torch.float64,) * 2, (torch.bfloat16, torch.float32), (torch.int64, torch.float32)],
)
def test_dtype_follows_the_weights(given, used):
    out = ImbalancedLabelPropagation()(some_labels(), path(12), None, torch.ones(11, dtype=given))
    assert out.dtype == used and out.is_contiguous()


def test_leaves_its_inputs_and_the_generator_alone(device):
    y, (index, weight) = indicator(some_labels()).to(device), connected_graph(device=device)
    inputs = (y, index, torch.arange(12, device=device), weight.requires_grad_())
    before, state = [tensor.clone() for tensor in inputs], torch.get_rng_state()
    assert not ImbalancedLabelPropagation()(*inputs).requires_grad
    assert all(map(torch.equal, inputs, before)) and torch.equal(state, torch.get_rng_state())


def test_autocast_and_inference_mode_change_nothing(device):
    model, y, index = ImbalancedLabelPropagation(), some_labels(device), path(12).to(device)
    with torch.autocast(device.type), torch.inference_mode():
        inside = model(y, index)
    assert_close(inside, model(y, index), 1e-5)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("gamma", 0, ValueError),
        ("gamma", -0.01, ValueError),
        ("gamma", "best", ValueError),
        ("gamma", None, TypeError),
        ("decay", -1, ValueError),
        ("decay", "none", ValueError),
        ("multilabel", "yes", ValueError),
        ("balanced", "yes", ValueError),
        ("progress", "yes", ValueError),
        ("tol", 0, ValueError),
        ("tol", 1, ValueError),
        ("max_iter", 0, ValueError),
    ],
)
def test_bad_settings(name, value, error):
    with pytest.raises(error, match=f"'{name}'"):
        ImbalancedLabelPropagation(**{name: value})


def test_repr():
    expected = "ImbalancedLabelPropagation(gamma='auto', decay='auto', balanced=False)"
    assert repr(ImbalancedLabelPropagation()) == expected


@cache
def real_graph(name, root):
    if name in LOADERS:
        data = load(name, root)[0]
        return data.y, data.edge_index, torch.ones(data.num_edges)
    file = np.load(root / f"{name}.npz")
    return torch.tensor(file["y"]), *knn_affinity(torch.tensor(file["x"]))


@pytest.mark.parametrize(
    "name", ["Cora", "CiteSeer", "PubMed", "Wiki", "DBLP", "Computers", "usps", "wikipedia"]
)
@pytest.mark.parametrize("options", [{}, {"gamma": 0.2, "decay": 0}])
def test_float32_gives_the_labels_of_float64(name, options, data_root, device):
    y, index, weight = (tensor.to(device) for tensor in real_graph(name, data_root))
    mask, model = torch.randperm(len(y))[:40], ImbalancedLabelPropagation(**options)
    single, double = (model.solve(y, index, mask, w) for w in (weight, weight.double()))
    assert single.converged
    # Symmetric nodes tie exactly, and rounding may break a tie either way.
    chosen = double.probabilities.gather(1, single.predictions[:, None]).flatten()
    assert (double.probabilities.amax(1) - chosen).max() < 1e-6


def test_far_nodes_of_a_mesh_do_not_go_to_the_rarest_class():
    edge_index, y = grid(60, 60)[0], (torch.arange(3600) % 60 < 12).long()
    scores = []
    for _ in range(5):
        labelled = [(y == label).nonzero().flatten() for label in (0, 1)]
        picks = zip(labelled, (8, 2), strict=True)
        mask = torch.cat([nodes[torch.randperm(len(nodes))[:count]] for nodes, count in picks])
        result = ImbalancedLabelPropagation().solve(y, edge_index, mask)
        scores.append(
            [(r.predictions == y).float().mean() for r in (result, result.with_gamma(0.2))]
        )
    auto, fixed = torch.tensor(scores).mean(0)
    assert auto > 0.8 and auto > fixed + 0.2


def test_nodes_behind_the_common_class_take_it():
    path = torch.stack([torch.arange(199), torch.arange(1, 200)])
    y = torch.full((200,), -1)
    y[0], y[10:12] = 1, 0
    assert ImbalancedLabelPropagation()(y, path)[12:].argmax(1).eq(0).all()
