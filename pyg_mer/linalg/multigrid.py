"""Aggregation multigrid, for the Laplacians of long graphs such as meshes, roads and paths.

Conjugate gradients pass a change on by one hop a step. Smaller and smaller copies of the graph
pass it on across the whole.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import Edges
from pyg_mer.linalg.cg import Iterate, conjugate_gradients, dot, excess
from pyg_mer.sparse import SparseMatrix, inverse_power

# Building the levels and solving with them costs about this many steps of conjugate gradients.
BREAK_EVEN = 300
# A cycle costs about this many, and counts so against a limit on the steps.
STEPS_A_CYCLE = 10
# A residual also stalls while it crosses a short chain, and the levels of a well-linked graph are
# dear. So plain steps go on for this long for each neighbour that a node has beyond its first.
PATIENCE = 16
# A level with at most this many nodes is the last, and gets at most this many plain steps.
FEWEST_NODES, LAST_STEPS = 1000, 1000
# Every second level gets up to this many cycles to shrink its residual by this factor. It has at
# most a quarter of the nodes of the one before, so the work falls with depth.
INNER_CYCLES, INNER_TOL = 3, 0.2
# The operator's eigenvalues reach 2, where an undamped Jacobi step would not shrink the error.
DAMPING = 0.8


class Level(NamedTuple):
    """The operator `I + matrix` of a graph, and the maps from and to its aggregates."""

    matrix: SparseMatrix
    expand: SparseMatrix
    restrict: SparseMatrix
    coarser: "Level | SparseMatrix"

    @classmethod
    def of(cls, matrix: SparseMatrix, near_null: Tensor, shift: float = 0) -> "Level":
        """The coarser operator is the Galerkin product, scaled to a unit diagonal again."""
        # Jacobi steps solve for a node without edges, so the aggregates can leave it out.
        near_null = near_null.double() * (matrix.row_sums() != 0)
        links = matrix.with_values(matrix.values.double()).scaled(near_null, near_null)
        count, group = _aggregates(links)
        row, col = (group.index_select(0, end) for end in (links.pattern.row, links.pattern.col))
        diagonal = near_null.new_zeros(count).index_add_(0, group, near_null.square() * (1 + shift))
        diagonal.index_add_(0, row, links.values * (row == col)).relu_()
        scale, between = inverse_power(diagonal, 0.5), (row != col).nonzero()[:, 0]
        entries = row[between], col[between], links.values[between]
        coarse = SparseMatrix.from_entries(*entries, (count, count)).merged().scaled(scale, scale)
        coarse = coarse.with_values(coarse.values.to(matrix.dtype))
        nodes, weights = torch.arange(len(group), device=group.device), near_null * scale[group]
        expand = SparseMatrix.from_entries(
            nodes, group, weights.to(matrix.dtype), (len(group), count)
        )
        coarser = cls.of(coarse, diagonal.sqrt_()) if count > FEWEST_NODES else coarse
        return cls(matrix, expand, expand.t(), coarser)

    def cycle(self, rhs: Tensor, iterate: bool = False) -> Tensor:
        """A rough solution: a Jacobi step, a solve for the aggregates, and another such step.

        That solve is a single cycle, unless it is to `iterate`.
        """
        found = rhs * DAMPING
        coarse_rhs = (self.restrict @ excess(self.matrix, found, rhs)).neg_()
        tol = INNER_TOL * float(dot(coarse_rhs, coarse_rhs)) ** 0.5
        if not isinstance(self.coarser, Level):
            step = conjugate_gradients(self.coarser, coarse_rhs, tol=tol, max_iter=LAST_STEPS)[0]
        elif iterate:
            step = self.coarser.solve(coarse_rhs, tol, INNER_CYCLES).solution
        else:
            step = self.coarser.cycle(coarse_rhs, iterate=True)
        found = self.expand.multiply(step, add=found)
        return found.sub_(excess(self.matrix, found, rhs), alpha=DAMPING)

    def solve(
        self, residual: Tensor, tol: float, cycles: int,
        project: Callable[[Tensor], object] | None = None,
    ) -> Iterate:  # fmt: skip
        """Flexible conjugate gradients, as a cycle is not linear. It overwrites `residual`."""
        solution, before, done = torch.zeros_like(residual), None, 0
        while not (converged := bool(dot(residual, residual) <= tol**2)) and done < cycles:
            direction = self.cycle(residual)
            if before is not None:
                last, image, curvature = before
                direction.addcmul_(last, dot(direction, image) / curvature, value=-1)
            if project is not None:
                project(direction)
            image = self.matrix.multiply(direction, add=direction)
            if not (curvature := dot(direction, image)) > 0:
                break
            length = dot(direction, residual) / curvature
            solution.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            if project is not None:
                project(residual)
            before, done = (direction, image, curvature), done + 1
        return Iterate(solution, done, converged)


def solve_laplacian(
    matrix: SparseMatrix,
    near_null: Tensor,
    rhs: Tensor,
    *,
    tol: float,
    max_iter: int,
    project: Callable[[Tensor], object] | None = None,
) -> Iterate:
    """`conjugate_gradients`, which change to multigrid if they advance too slowly.

    `matrix` has no positive entry. `near_null` is the vector that the operator shrinks the most.
    For a Laplacian that was scaled to a unit diagonal, that is the root of its former diagonal.
    If multigrid fails, plain steps start afresh with all of `max_iter`.
    """
    plain = partial(conjugate_gradients, matrix, rhs, tol=tol, max_iter=max_iter, project=project)
    first = plain(gives_up=partial(_is_too_slow, matrix, tol))
    if first.converged or first.iterations == max_iter:
        return first
    residual = excess(matrix, first.solution, rhs).neg_()
    if project is not None:
        project(residual)
    # The shift keeps every level definite, though its entries are rounded.
    levels = Level.of(matrix, near_null, 8 * torch.finfo(rhs.dtype).eps)
    rest = levels.solve(residual, tol, (max_iter - first.iterations) // STEPS_A_CYCLE, project)
    if not rest.converged:  # Plain steps err less on a system that rounding has made singular.
        return plain()
    steps = first.iterations + STEPS_A_CYCLE * rest.iterations
    return Iterate(rest.solution.add_(first.solution), steps, True)


def _is_too_slow(matrix: SparseMatrix, tol: float, squares: dict[int, float]) -> bool:
    """Whether `BREAK_EVEN` more steps would not reach `tol`, at the rate of the latter half."""
    steps = max(squares)
    if steps <= PATIENCE * (len(matrix.values) / matrix.shape[0] - 1):
        return False
    halfway = min(step for step in squares if 2 * step >= steps)
    then, now = (math.log(squares[step]) - 2 * math.log(tol) for step in (halfway, steps))
    return (then - now) * BREAK_EVEN < now * (steps - halfway)


def _aggregates(links: SparseMatrix) -> tuple[int, Tensor]:
    """Their number and each node's, after every node has joined its most strongly linked neighbour.

    The nodes without links share one.
    """
    row, col, size = links.pattern.row, links.pattern.col, links.shape[0]
    # Equal or steadily rising weights would join long chains, which chance breaks up.
    chance = torch.rand(size, generator=torch.Generator().manual_seed(0), device="cpu")
    chance = chance.to(links.device)
    strength = (chance[row] + chance[col]).frac_().add_(1).mul(links.values).neg_()
    strongest = strength.new_zeros(size).scatter_reduce_(0, row.long(), strength, "amax")
    chosen = ((strength == strongest[row]) & (strength > 0)).nonzero()[:, 0]
    alone = (strongest == 0).nonzero()[:, 0]
    pairs = torch.cat(
        [torch.stack([row[chosen], col[chosen]]), torch.stack([alone, alone.roll(1)])], 1
    )
    return connected_components(undirected_adjacency(Edges(pairs, None, size), torch.float32))
