"""The one linear solver behind every method."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.linalg.cg import Iterate, excess
from pyg_mer.linalg.multigrid import solve_laplacian
from pyg_mer.propagation.problem import Problem, RescaledGraph
from pyg_mer.sparse import inverse_power


class Convergence(NamedTuple):
    iterations: int
    residual: float
    converged: bool


class Solved(NamedTuple):
    values: Tensor
    convergence: Convergence


class Stopping(NamedTuple):
    tol: float
    max_iter: int


def in_enough_precision(
    solve: Callable[[Problem], Solved], problem: Problem, stopping: Stopping
) -> Solved:
    """Solves again in float64 if rounding was what failed, as at a huge hub or on a long path."""
    values, convergence = solve(problem)
    out_of_steps = convergence.iterations == stopping.max_iter
    if convergence.converged or out_of_steps or values.dtype == torch.float64:
        return Solved(values, convergence)
    precise, convergence = solve(problem.double())
    return Solved(precise.to(values.dtype), convergence)


class LaplacianSystem:
    """The system `(diag(diagonal) - A) X = rhs`, with `X = 0` wherever `diagonal` is 0."""

    def __init__(self, graph: RescaledGraph, diagonal: Tensor) -> None:
        # Scaling both sides once is the diagonal preconditioner, at no cost per step.
        scale = inverse_power(diagonal.flatten(), 0.5)
        self.scale, self.unscale = scale[:, None], diagonal.sqrt().view(-1, 1)
        self.coupling = graph.adjacency.scaled(-scale, scale)

    def _iterate(self, rhs: Tensor, tol: float, max_iter: int) -> Iterate:
        return solve_laplacian(self.coupling, self.unscale[:, 0], rhs, tol=tol, max_iter=max_iter)

    def solve(self, rhs: Tensor, stopping: Stopping) -> Solved:
        """Solves every column to a relative residual of `tol`."""
        shape, rhs = rhs.shape, rhs.flatten(1) * (self.scale > 0)
        scaled = rhs * self.scale
        # Scaling inflates a label of tiny degree, which must not loosen the tolerance of the rest.
        norms = _column_norms(rhs)
        size = torch.minimum(norms, _column_norms(scaled))
        scaled = scaled.mul_(inverse_power(size))
        values, iterations, converged = self._iterate(scaled, *stopping)
        # The iteration's own residual keeps shrinking after rounding has stopped the true one.
        remainder = excess(self.coupling, values, scaled).mul_(self.unscale)
        residual = float(_column_norms(remainder.mul_(size * inverse_power(norms))).max())
        attainable = max(10 * stopping.tol, torch.finfo(rhs.dtype).eps ** 0.5)
        convergence = Convergence(iterations, residual, converged and residual <= attainable)
        return Solved(values.mul_(self.scale).mul_(size).view(shape), convergence)


class CentredSystem(LaplacianSystem):
    """The system `((1 + decay) D - A) X = rhs`, where `rhs` and `D X` sum to 0 in every component.

    That makes the solution unique even without decay, when the matrix is singular.
    """

    def __init__(self, graph: RescaledGraph, decay: Tensor) -> None:
        """`decay` has a value for each component."""
        factor = graph.components.spread(1 + decay.to(graph.degree.dtype))
        super().__init__(graph, factor * graph.degree)
        self.components = graph.components
        self.null = (graph.degree / self.components.spread(graph.volume)).sqrt_().view(-1, 1)
        # Rounding drifts along the null vectors by eps / decay. If that is small, one correction
        # at the end is enough, which halves the cost of a step.
        self.drifts = float(decay.min()) < 100 * torch.finfo(self.null.dtype).eps

    def _centre(self, values: Tensor) -> Tensor:
        """The rank-one correction of every component, in place."""
        along = self.components.spread(self.components.sum(self.null * values))
        return values.addcmul_(self.null, along, value=-1)

    def _iterate(self, rhs: Tensor, tol: float, max_iter: int) -> Iterate:
        project = self._centre if self.drifts else None
        last = solve_laplacian(
            self.coupling, self.unscale[:, 0], rhs, tol=tol, max_iter=max_iter, project=project
        )
        return last._replace(solution=self._centre(last.solution))


def _column_norms(values: Tensor) -> Tensor:
    return values.square().sum(0).sqrt()
