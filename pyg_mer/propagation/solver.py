"""The one linear solver behind every method."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.linalg.cg import Iterate, conjugate_gradients
from pyg_mer.propagation.problem import RescaledGraph
from pyg_mer.sparse import SparseMatrix, inverse_power


class Convergence(NamedTuple):
    iterations: int
    residual: float
    converged: bool


class Solved(NamedTuple):
    values: Tensor
    remainder: Tensor  # the right-hand side less the matrix times `values`
    convergence: Convergence


class LaplacianSystem:
    """The system `(diag(diagonal) - A) X = rhs`, with `X = 0` wherever `diagonal` is 0."""

    def __init__(self, graph: RescaledGraph, diagonal: Tensor) -> None:
        # Scaling both sides once is the diagonal preconditioner, at no cost per step.
        scale = inverse_power(diagonal, 0.5)
        self.scale, self.unscale = scale[:, None], diagonal.sqrt()[:, None]
        self.coupling = graph.adjacency.scaled(-scale, scale)

    def _multiply(self, values: Tensor) -> Tensor:
        return self.coupling.multiply(values, add=values)

    def _iterate(self, rhs: Tensor, tol: float, max_iter: int) -> Iterate:
        return conjugate_gradients(self._multiply, rhs, tol=tol, max_iter=max_iter)

    def solve(self, rhs: Tensor, tol: float, max_iter: int) -> Solved:
        """Solves every column to a relative residual of `tol`, and warns if it cannot."""
        rhs = rhs * (self.scale > 0)
        scaled = rhs * self.scale
        # Scaling inflates a label of tiny degree, which must not loosen the tolerance of the rest.
        norms = _column_norms(rhs)
        size = torch.minimum(norms, _column_norms(scaled))
        scaled = scaled.mul_(inverse_power(size))
        values, iterations, converged = self._iterate(scaled, tol, max_iter)
        # The iteration's own residual keeps shrinking after rounding has stopped the true one.
        remainder = scaled.sub_(self._multiply(values))
        remainder.mul_(self.unscale).mul_(size)
        residual = float(_column_norms(remainder * inverse_power(norms)).max())
        converged = converged and residual <= max(10 * tol, torch.finfo(rhs.dtype).eps ** 0.5)
        if not converged:
            warnings.warn(
                f"Label propagation did not converge: the residual is {residual:.1e} after "
                f"{iterations} iterations, and the tolerance is {tol:.1e}. Raise 'max_iter', pass "
                "float64 weights, or regularise more, as with a larger 'decay'.",
                RuntimeWarning,
                stacklevel=2,
            )
        values = values.mul_(self.scale).mul_(size)
        return Solved(values, remainder, Convergence(iterations, residual, converged))


class CentredSystem(LaplacianSystem):
    """The system `((1 + decay) D - A) X = rhs`, where `rhs` and `D X` sum to 0 in every component.

    That makes the solution unique even without decay, when the matrix is singular.
    """

    def __init__(self, graph: RescaledGraph, decay: float) -> None:
        super().__init__(graph, (1 + decay) * graph.degree)
        nodes = torch.arange(len(graph.degree), device=graph.degree.device)
        null = (graph.degree / graph.volume[graph.component]).sqrt()
        shape = (len(nodes), len(graph.volume))
        self.null_vectors = SparseMatrix.from_entries(nodes, graph.component, null, shape)
        self.null_rows = self.null_vectors.transposed()
        # Rounding drifts along the null vectors by eps / decay. If that is small, one correction
        # at the end is enough, which halves the cost of a step.
        self.drifts = decay < torch.finfo(null.dtype).eps ** 0.5

    def _centre(self, values: Tensor) -> Tensor:
        """The rank-one correction of every component, in place."""
        return values.sub_(self.null_vectors @ (self.null_rows @ values))

    def _iterate(self, rhs: Tensor, tol: float, max_iter: int) -> Iterate:
        project = self._centre if self.drifts else None
        last = conjugate_gradients(self._multiply, rhs, tol=tol, max_iter=max_iter, project=project)
        return last._replace(solution=self._centre(last.solution))


def _column_norms(values: Tensor) -> Tensor:
    return values.square().sum(0).sqrt()
