"""The method's linear system, and how far its labels must reach."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.parts import Spread
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.solver import (
    CentredSystem,
    Convergence,
    Solved,
    Stopping,
    in_enough_precision,
)
from pyg_mer.sparse import inverse_power

# A component's automatic decay falls from the first until few nodes lie far from every label.
DECAYS, LEAST_DECAY = (1e-2, 1e-3, 1e-4, 1e-5), 1e-6
FAR_MASS, FAR_SHARE = 0.05, 0.1


class Potential(NamedTuple):
    """`Z`, on the rescaled graph. It does not depend on `gamma`.

    `decay Z + b` is the mass: how much of each class's labels arrives at a node, for its degree.
    """

    problem: Problem
    values: Tensor  # [nodes, tasks, classes]
    decay: Tensor  # [components, 1, 1], in float64
    stopping: Stopping
    convergence: Convergence

    @property
    def bias(self) -> Tensor:
        """`b`, for each component."""
        return self.problem.counts / self.problem.graph.volume

    def ranking(self, values: Tensor, support: Tensor, spread: Spread) -> Tensor:
        """Each class's mass in units of its mean over the graph, with the part above 1 weighted."""
        _, labels, counts = self.problem
        mass = torch.addcmul(spread(self.bias), spread(self.decay.to(values.dtype)), values)
        lift = mass.mul_(labels.num_nodes * inverse_power(counts.sum(0)))
        return lift.clamp(0, 1).addcmul_(lift.sub_(1).relu_(), support)

    def total_mass(self, values: Tensor, spread: Spread) -> Tensor:
        """The mass of all classes, in units of its mean in the component, or 0 if there is none."""
        mean = self.bias[:, :1].sum(2, keepdim=True)
        slope = spread(self.decay.to(values.dtype) * inverse_power(mean))
        return torch.addcmul(spread(mean.sign()), slope, values[:, :1].sum(2, keepdim=True))


def solve_potential(
    problem: Problem, decay: float | Literal["auto"], stopping: Stopping
) -> Potential:
    start = DECAYS[0] if decay == "auto" else decay
    first = torch.full_like(problem.graph.volume, start, dtype=torch.float64)
    potential = _solve(problem, first, stopping)
    if decay != "auto":
        return potential
    contested = ((problem.counts > 0).sum(2, keepdim=True) > 1).any(1, keepdim=True)
    chosen, far = first, _far_share(potential) * contested
    # Only the sum over the classes tells how far a node is, so one column is enough.
    for decade in DECAYS[1:]:
        if not (unreached := far > FAR_SHARE).any():
            break
        probe = _solve(_pooled(problem), first.masked_fill(unreached, decade), stopping)
        before, far = far, _far_share(probe) * unreached
        # A part of the decade, so that no small change of the input makes the result jump. And
        # half as much again, as a trace that only just arrives still tells little.
        part = ((before - FAR_SHARE) / (before - far).clamp(min=1e-9)).clamp_(0, 1)
        chosen = chosen * 0.1 ** (1.5 * part.double())
    if chosen is first:
        return potential
    return _solve(problem, chosen.clamp(min=LEAST_DECAY), stopping)


def _solve_centred(problem: Problem, rows: Tensor, decay: Tensor, stopping: Stopping) -> Solved:
    """`Z` for any sources `rows` on the labelled nodes."""

    def solve(problem: Problem) -> Solved:
        graph, labels, _ = problem
        given = rows.to(graph.degree.dtype)
        sources = labels.hold(given.new_zeros(labels.num_nodes, *rows.shape[1:]), given)
        bias = graph.components.spread(graph.components.sum(sources) / graph.volume)
        sources.addcmul_(graph.degree, bias, value=-1)
        return CentredSystem(graph, decay).solve(sources, stopping)

    return in_enough_precision(solve, problem, stopping)


def _solve(problem: Problem, decay: Tensor, stopping: Stopping) -> Potential:
    rows = problem.labels.rows
    if not problem.labels.multilabel:
        values, convergence = _solve_centred(problem, rows, decay, stopping)
        return Potential(problem, values, decay, stopping, convergence)
    # Every tag's "no" is all labels less its "yes", so one more column serves them all.
    columns = torch.cat([rows[..., 1], torch.ones_like(rows[:, 0, :1])], dim=1)[:, None]
    values, convergence = _solve_centred(problem, columns, decay, stopping)
    tags, everything = values[:, 0, :-1], values[:, 0, -1:]
    values = torch.stack([everything - tags, tags], dim=2)
    return Potential(problem, values, decay, stopping, convergence)


def _pooled(problem: Problem) -> Problem:
    """The same labels, all of one class."""
    graph, labels, counts = problem
    labels = labels._replace(rows=labels.rows[:, :1].sum(2, keepdim=True), multilabel=False)
    return Problem(graph, labels, counts[:, :1].sum(2, keepdim=True))


def _far_share(potential: Potential) -> Tensor:
    """The share of each component's nodes that are far, counted softly."""
    components = potential.problem.graph.components
    nearness = potential.total_mass(potential.values, components.spread).div_(FAR_MASS)
    return components.mean(nearness.square_().add_(1).reciprocal_())
