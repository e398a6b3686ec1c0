import pytest
import torch

from pyg_mer import ImbalancedLabelPropagation
from pyg_mer.propagation import leave_one_out
from pyg_mer.propagation.problem import read_problem
from pyg_mer.propagation.solver import CentredSystem
from tests.graphs import random_graph
from tests.propagation.oracles import affinity, assert_close, indicator, path, terms


@pytest.mark.parametrize("decay", [0, 0.01])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tol", "atol"), [(torch.float64, 1e-13, 1e-10), (torch.float32, 1e-6, 1e-5)]
)
def test_equals_refitting(decay, soft, dtype, tol, atol, device):
    index, weight = random_graph("disconnected", 60, 400)
    weight[(index == 0).any(0)] *= 1e-5  # K[0, 0] then dwarfs what the other labels contribute.
    Y = indicator(torch.cat([torch.arange(25) % 3, torch.full((35,), -1)]))
    if soft:
        Y[:25] += torch.rand(25, 3) / 2
    inputs = (Y.to(device), index.to(device), None, weight.to(device, dtype))
    problem = read_problem(*inputs, None)
    potential = ImbalancedLabelPropagation(1, decay=decay, tol=tol).solve(*inputs)._terms.potential
    picked = leave_one_out.pick_labels(problem)
    system = CentredSystem(problem.graph, decay)
    held = leave_one_out.hold_out(problem, system, potential, picked, tol, 1000)

    assert len(picked) == 25 > leave_one_out.BLOCK_WIDTH and held.converged
    for scores, node in zip(held.scores(0.7), picked.tolist(), strict=True):
        Z, b, _ = terms(affinity(index, weight, 60), Y.index_fill(0, torch.tensor(node), 0), decay)
        assert_close(scores / problem.graph.unit[node], 0.7 * Z[node] + b[node], atol)


def test_skips_labels_that_tell_nothing():
    y = torch.tensor([0, 0, 1, -1, 1, 1, -1])
    index = torch.cat([path(4), path(3) + 4], dim=1)
    assert leave_one_out.pick_labels(read_problem(y, index, None, None, None)).tolist() == [0, 1]


def test_picks_at_most_64_in_proportion():
    y = torch.tensor([0, 0, 0, 1]).repeat(50)
    picked = leave_one_out.pick_labels(read_problem(y, path(200), None, None, None))
    assert y[picked.unique()].bincount().tolist() == [48, 16]


def test_equal_label_counts_need_no_second_solve(monkeypatch):
    monkeypatch.delattr(leave_one_out, "hold_out")
    result = ImbalancedLabelPropagation().solve(torch.tensor([0, 0, -1, 1, 1]), path(5))
    assert (result.gamma, result.temperature) == (0.2, 2)


def held_out(potential, bias, classes):
    rows = indicator(torch.tensor(classes), 2)
    potential, bias = torch.tensor(potential).double(), torch.tensor(bias).double()
    component = torch.zeros(len(rows), dtype=torch.long)
    return leave_one_out.HeldOut(
        potential.expand_as(rows), bias.expand_as(rows), rows, component, True
    )


@pytest.mark.parametrize(
    ("won", "lost", "gamma"), [(1, 0, 0.2), (2, 0, 0.03), (4, 2, 0.2), (6, 2, 0.03), (0, 5, 0.2)]
)
def test_gamma_moves_only_on_clear_evidence(won, lost, gamma):
    held = held_out([0, 20], [2, 1], [0] * won + [1] * lost)  # Class 0 wins below 0.05.
    assert leave_one_out.choose_gamma(held) == gamma


def test_temperature_matches_the_held_out_accuracy():
    def confidence(right, wrong):
        held = held_out([1, 0], [1, 1], [0] * right + [1] * wrong)
        temperature = leave_one_out.choose_temperature(held, 1, torch.zeros(1))
        return float(torch.tensor(2 * temperature).sigmoid())

    assert confidence(700, 300) == pytest.approx(0.7, abs=0.02)
    assert confidence(900, 100) == pytest.approx(0.9, abs=0.02)
    assert confidence(2, 2) == pytest.approx(float(torch.tensor(4.0).sigmoid()))
