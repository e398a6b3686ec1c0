import pytest
import torch
from torch.testing import assert_close

from benchmarks.embedding.sylvester import sylvester_iteration
from pyg_mer import LowRankEmbedding
from pyg_mer.embedding.low_rank import solver
from tests.embedding import oracle
from tests.graphs import random_graph


def problem(penalty, weight, device="cpu"):
    """The fitted solution, with `M` and `X` formed densely in the model's own basis."""
    x = torch.randn(30, 6, dtype=torch.float64) * torch.linspace(1, 0.6, 6)
    edge_index, edge_weight = random_graph("directed", 30, 70)
    model = LowRankEmbedding(12, attributes="words", penalty=penalty, penalty_weight=weight)
    graph = [part.to(device) for part in (x, edge_index, edge_weight)]
    solution = model.fit(*graph).solution
    basis = LowRankEmbedding(12, attributes="words", readout="plain").fit(*graph).projection.cpu()
    f = oracle.prepared(x, idf=False)
    m = oracle.similarity(oracle.undirected(edge_index, edge_weight, 30))
    return solution, m, (f - f.mean(0)) @ basis


@pytest.mark.parametrize("weight", [0.05, 2.0])
@pytest.mark.parametrize("penalty", solver.PENALTIES)
def test_optimum_equals_a_dense_solve(penalty, weight, device):
    solution, m, x = problem(penalty, weight, device)
    expected = oracle.proximal_gradient(m, x, weight, penalty)
    assert expected.abs().max() > 1e-3
    assert_close(solution.gram.cpu().diag(), x.T @ x)
    assert_close(solution.similarity.cpu(), x.T @ m @ x)
    assert_close(solution.z.cpu(), expected, atol=1e-4, rtol=0)
    optimum = oracle.objective(m, x, expected, weight, penalty) - float(m.square().sum())
    assert -1e-9 <= solution.objective - optimum <= solution.duality_gap + 1e-9 < 1e-6


# The iteration stalls a little above an optimum of low rank, which the larger weight gives.
@pytest.mark.parametrize(("weight", "tolerance"), [(0.02, 1e-5), (0.5, 1e-3)])
def test_optimum_equals_the_sylvester_iteration(weight, tolerance):
    solution, m, x = problem("nuclear", weight)
    assert solution.iterations > 0
    expected = sylvester_iteration(x.T @ x, x.T @ m @ x, weight, steps=100)
    assert_close(solution.z, expected, atol=tolerance, rtol=0)
    ours, theirs = (oracle.objective(m, x, z, weight, "nuclear") for z in (solution.z, expected))
    assert ours <= theirs + solution.duality_gap + 1e-12


def test_gap_bounds_the_error_away_from_the_optimum():
    solution, _, _ = problem("nuclear", 0.5)
    task = solver.PenalisedProblem(solution.gram, solution.similarity, "nuclear", 0.5)
    for size in (1e-3, 0.1, 1):
        noise = torch.randn_like(solution.z)
        t = solution.z * task.scale + size * noise @ noise.T
        assert task.lower_bound(t) <= solution.objective < task.objective(t)


def test_ill_conditioned_problem_is_certified():
    gram = torch.logspace(3, -3, 24, dtype=torch.float64)
    noise = torch.randn(24, 24, dtype=torch.float64)
    similarity = (noise + noise.T) * torch.outer(gram, gram).sqrt() / 10
    solution = solver.PenalisedProblem(gram, similarity, "nuclear", 1.0).solve()
    assert solution.duality_gap < 1e-5 * -solution.objective


def test_stopping_early_warns_and_reports_the_gap(monkeypatch):
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 10)
    monkeypatch.setattr(solver, "TOLERANCE", 1e-14)
    with pytest.warns(RuntimeWarning, match="above the optimum"):
        solution, _, _ = problem("nuclear", 0.5)
    assert solution.duality_gap > 0
