import pytest
import torch

from pyg_mer.linalg import multigrid
from pyg_mer.linalg.cg import conjugate_gradients
from pyg_mer.linalg.multigrid import Level, solve_laplacian
from pyg_mer.sparse import SparseMatrix, inverse_power

pytestmark = pytest.mark.usefixtures("kernel")
SIDE = 30
SIZE = SIDE**2


@pytest.fixture(autouse=True)
def several_levels(monkeypatch):
    monkeypatch.setattr(multigrid, "FEWEST_NODES", 20)


def weights(kind):
    """A symmetric, dense matrix."""
    nodes = torch.arange(SIZE).view(SIDE, SIDE)
    row = torch.cat([nodes[:, 1:].flatten(), nodes[1:].flatten()])
    col = torch.cat([nodes[:, :-1].flatten(), nodes[:-1].flatten()])
    if kind == "path":
        row, col = torch.arange(1, SIZE), torch.arange(SIZE - 1)
    values = {
        "path": torch.ones(len(row)),
        "uneven weights": (3 * torch.randn(len(row))).exp(),
        "one strong direction": torch.where(row - col == 1, 1, 1e-4),
        "many components": (torch.rand(len(row)) < 0.52).float(),
    }[kind]
    dense = torch.zeros(SIZE, SIZE).index_put_((row, col), values).double()
    return dense + dense.T


def scaled_system(adjacency, diagonal, device="cpu"):
    """The sparse part, `near_null`, and the dense operator."""
    scale = inverse_power(diagonal, 0.5)
    row, col = adjacency.nonzero().T
    dense = -scale[:, None] * adjacency * scale
    matrix = SparseMatrix.from_entries(row, col, dense[row, col], dense.shape)
    return matrix.to(device), diagonal.sqrt().to(device), dense + torch.eye(SIZE)


@pytest.mark.parametrize(
    "kind", ["path", "uneven weights", "one strong direction", "many components"]
)
def test_a_long_graph_takes_far_fewer_cycles_than_plain_steps(kind, device):
    adjacency = weights(kind)
    diagonal = (1 + 1e-6) * adjacency.sum(1)
    diagonal[::400] = 0  # These nodes are held.
    matrix, near_null, dense = scaled_system(adjacency, diagonal, device)
    rhs = torch.randn(SIZE, 3, dtype=torch.float64) * (diagonal[:, None] > 0)
    plain = conjugate_gradients(matrix, rhs.to(device), tol=1e-7, max_iter=10_000)
    last = Level.of(matrix, near_null).solve(rhs.clone().to(device), 1e-7, plain.iterations // 8)
    assert last.converged and (dense @ last.solution.cpu() - rhs).norm() < 2e-7


def test_a_singular_system_on_a_path_takes_fewer_steps_than_it_has_nodes():
    adjacency = weights("path")
    matrix, near_null, dense = scaled_system(adjacency, adjacency.sum(1))
    null = near_null[:, None] / near_null.norm()

    def project(values):
        return values.sub_(null * (null.T @ values))

    rhs = project(torch.randn(SIZE, 2, dtype=torch.float64))
    last = solve_laplacian(matrix, near_null, rhs, tol=1e-7, max_iter=600, project=project)
    assert last.converged
    expected = torch.linalg.solve(dense + null @ null.T, rhs)
    torch.testing.assert_close(project(last.solution), expected, atol=1e-4, rtol=1e-6)


@pytest.mark.parametrize(("decay", "max_iter"), [(0.01, 1000), (1e-6, 70)])
def test_an_easy_system_and_one_that_runs_out_of_steps_take_plain_ones(decay, max_iter):
    adjacency, rhs = weights("path"), torch.randn(SIZE, 2, dtype=torch.float64)
    matrix, near_null, _ = scaled_system(adjacency, (1 + decay) * adjacency.sum(1))
    plain = conjugate_gradients(matrix, rhs, tol=1e-6, max_iter=max_iter)
    last = solve_laplacian(matrix, near_null, rhs, tol=1e-6, max_iter=max_iter)
    assert last[1:] == plain[1:] and torch.equal(last.solution, plain.solution)


def test_a_short_chain_on_a_well_linked_graph_takes_plain_steps():
    adjacency = (torch.rand(SIZE, SIZE) < 0.01).double().triu(1)
    adjacency[:100] = weights("path").triu()[:100]
    adjacency = adjacency + adjacency.T
    diagonal = adjacency.sum(1).index_fill(0, torch.arange(800, 820), 0)
    matrix, near_null, _ = scaled_system(adjacency, diagonal)
    rhs = torch.randn(SIZE, 2, dtype=torch.float64) * (diagonal[:, None] > 0)
    plain = conjugate_gradients(matrix, rhs, tol=1e-6, max_iter=1000)
    last = solve_laplacian(matrix, near_null, rhs, tol=1e-6, max_iter=1000)
    assert plain.iterations > 100 and torch.equal(last.solution, plain.solution)
