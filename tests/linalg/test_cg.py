import pytest
import torch

from pyg_mer.linalg.cg import conjugate_gradients
from pyg_mer.sparse import SparseMatrix

pytestmark = pytest.mark.usefixtures("kernel")


def solve(matrix, rhs, **options):
    row, col = torch.ones_like(matrix).nonzero().T
    rest = (matrix - torch.eye(len(matrix), device=matrix.device)).flatten()
    return conjugate_gradients(
        SparseMatrix.from_entries(row, col, rest, matrix.shape), rhs, **options
    )


def definite_matrix(size, device):
    root = torch.randn(size, size, dtype=torch.float64).to(device)
    return root @ root.T / size + torch.eye(size, device=device)


def test_solves_every_column(device):
    matrix = definite_matrix(30, device)
    rhs = torch.randn(4, 30, dtype=torch.float64).to(device).T
    rhs[:, 2] = 0
    before = rhs.clone()
    solution, iterations, converged = solve(matrix, rhs, tol=1e-12, max_iter=100)
    torch.testing.assert_close(solution, torch.linalg.solve(matrix, rhs), atol=1e-11, rtol=0)
    assert converged and iterations < 40
    assert torch.equal(rhs, before)


def test_takes_one_step_for_each_distinct_eigenvalue():
    diagonal = torch.tensor([1.0, 5.0, 40.0], dtype=torch.float64).repeat(5)
    rhs = torch.randn(15, 2, dtype=torch.float64)
    assert solve(diagonal.diag(), rhs, tol=1e-10, max_iter=99)[1:] == (3, True)


def test_zero_needs_no_step():
    last = solve(-torch.eye(3), torch.zeros(3, 2), tol=1e-6, max_iter=9)
    assert last[1:] == (0, True) and not last.solution.any()


def test_reports_running_out_of_steps():
    matrix, rhs = definite_matrix(30, "cpu"), torch.randn(30, 1, dtype=torch.float64)
    assert solve(matrix, rhs, tol=1e-9, max_iter=2)[1:] == (2, False)


def test_reports_a_singular_operator():
    last = solve(torch.zeros(3, 3), torch.ones(3, 1), tol=1e-6, max_iter=9)
    assert not last.converged and last.solution.isfinite().all()


def test_projection_lets_a_singular_system_converge():
    weight = torch.rand(20, 20, dtype=torch.float64)
    laplacian = (weight + weight.T).sum(1).diag() - weight - weight.T
    rhs = torch.randn(20, 2, dtype=torch.float64)
    rhs += 1e-8 - rhs.mean(0)
    options = {"tol": 1e-11, "max_iter": 40}
    assert not solve(laplacian, rhs, **options).converged
    last = solve(laplacian, rhs, project=lambda r: r.sub_(r.mean(0)), **options)
    assert last.converged
    torch.testing.assert_close(last.solution, torch.linalg.pinv(laplacian) @ rhs)


def test_a_matrix_of_another_size_is_refused():
    with pytest.raises(ValueError, match="does not suit"):
        solve(torch.eye(3), torch.ones(4, 1), tol=1e-6, max_iter=9)
