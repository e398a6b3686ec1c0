"""The imbalanced label propagation of chapter 3 of the thesis."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pyg_mer.checks import check_choice, check_positive
from pyg_mer.propagation import leave_one_out
from pyg_mer.propagation.base import Propagation
from pyg_mer.propagation.probabilities import (
    DEFAULT_TEMPERATURE,
    class_probabilities,
    typical_spread,
)
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.result import PropagationResult, finish
from pyg_mer.propagation.solver import CentredSystem, Convergence
from pyg_mer.sparse import inverse_power


class Terms(NamedTuple):
    """`Z` and `b` on the rescaled graph. Neither depends on `gamma`."""

    problem: Problem
    potential: Tensor  # Z, [nodes, columns]
    bias: Tensor  # b, [components, columns]

    def score(self, potential: Tensor, component: Tensor, gamma: float | None) -> Tensor:
        """The scores of rows of `Z`. They are balanced if `gamma` is None."""
        if gamma is None:
            return potential * inverse_power(self.problem.counts)[component]
        return self.bias[component].add_(potential, alpha=gamma)

    def node_scores(self, gamma: float | None) -> Tensor:
        return self.score(self.potential, self.problem.graph.component, gamma)


@dataclass(frozen=True, eq=False)
class ImbalancedResult(PropagationResult):
    """A `PropagationResult` that can be scored again at another `gamma`.

    Attributes:
        gamma: The value given or chosen, or `None` for balanced scores.
        temperature: The factor on the normalised scores inside the softmax.
    """

    gamma: float | None
    temperature: float
    _terms: Terms = field(repr=False)
    _typical: Tensor = field(repr=False)

    def with_gamma(self, gamma: float) -> "ImbalancedResult":
        """The result that this fixed `gamma` gives, at no new solve."""
        check_positive("gamma", gamma)
        convergence = Convergence(self.iterations, self.residual, self.converged)
        return _result(self._terms, float(gamma), convergence)


class ImbalancedLabelPropagation(Propagation[ImbalancedResult]):
    """Label propagation for few labels and skewed classes, from chapter 3 of Deng's thesis (2021).

    In every connected component, with `b` its label counts divided by its volume, it solves

        ((1 + decay) D - A) Z = Y - D b,    sum(D Z) = 0

    and scores `F = gamma Z + b`. On a connected graph with `decay=0` that is the thesis's
    `F = gamma (D - A + gamma D G)^-1 Y`. A node is given one of the classes that have a label in
    its component, or the overall label frequencies if there is none.

    It is called as PyG's `LabelPropagation` is, and has no learnable parameters.

    Args:
        gamma: The weight of the graph against the label counts. Small values favour the classes
            with many labels. `"auto"` chooses from the class sizes that result and by leave-one-out
            on up to 64 labels, and also fits the temperature of the probabilities.
        decay: How fast a label's influence fades: it spans about `decay ** -0.5` hops. It also
            bounds the number of solver steps. 0 gives the thesis's method.
        balanced: Whether to score `Z` divided by the label counts, and ignore `gamma`. Choose it
            for balanced accuracy, or if the label counts do not reflect the class sizes.
        tol: The relative residual at which the solver stops.
        max_iter: The most solver steps. Stopping there gives a `RuntimeWarning`.

    Example:
        >>> import torch
        >>> edge_index = torch.tensor([[0, 1, 2, 2, 3, 4, 5], [1, 2, 0, 3, 4, 5, 3]])
        >>> y = torch.tensor([0, -1, -1, -1, -1, 1, -1])
        >>> result = ImbalancedLabelPropagation().solve(y, edge_index)
        >>> result.predictions[result.reached]
        tensor([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        gamma: float | Literal["auto"] = "auto",
        *,
        decay: float = 0.01,
        balanced: bool = False,
        tol: float = 1e-6,
        max_iter: int = 10_000,
    ) -> None:
        super().__init__(tol, max_iter)
        if not isinstance(gamma, str):
            check_positive("gamma", gamma)
        elif gamma != "auto":
            raise ValueError(f"'gamma' must be 'auto' or a positive number, but is {gamma!r}.")
        check_positive("decay", decay, or_zero=True)
        check_choice("balanced", balanced, (True, False))
        self.gamma = gamma
        self.decay = decay
        self.balanced = balanced

    def _solve(self, problem: Problem) -> ImbalancedResult:
        graph, labels, counts = problem
        system = CentredSystem(graph, self.decay)
        bias = counts / graph.volume[:, None]
        sources = labels.dense() - graph.degree[:, None] * bias[graph.component]
        potential, _, convergence = system.solve(sources, self.tol, self.max_iter)
        terms = Terms(problem, potential, bias)
        if self.balanced:
            return _result(terms, None, convergence)
        if self.gamma != "auto":
            return _result(terms, float(self.gamma), convergence)

        if not leave_one_out.gamma_matters(problem):
            return _result(terms, leave_one_out.DEFAULT_GAMMA, convergence)
        start, picked = _starting_gamma(terms, self.decay), leave_one_out.pick_labels(problem)
        if len(picked) < 2:  # One label can never outweigh the start.
            return _result(terms, start, convergence)
        held = leave_one_out.hold_out(problem, system, potential, picked, self.tol, self.max_iter)
        convergence = convergence._replace(converged=convergence.converged and held.converged)
        return _result(terms, leave_one_out.choose_gamma(held, start), convergence, held)

    def extra_repr(self) -> str:
        return f"gamma={self.gamma!r}, decay={self.decay}, balanced={self.balanced}"


def _starting_gamma(terms: Terms, decay: float) -> float:
    """The usual value, unless many nodes lie far away or its class sizes belie the label counts.

    Far from all labels the scores tend to `b (1 - gamma / decay)`, so a `gamma` above `decay` hands
    those nodes to the class with the fewest labels. On a mesh they can be most of the graph.
    """
    graph, _, counts = terms.problem
    present = counts > 0

    def log_likelihood(gamma: float) -> float:
        scores = terms.node_scores(gamma).masked_fill_(~present[graph.component], -torch.inf)
        cells = scores.argmax(1).add_(graph.component, alpha=counts.size(1))
        sizes = cells.bincount(minlength=counts.numel()).view_as(counts) + present.double()
        return float(torch.xlogy(counts, sizes / sizes.sum(1, keepdim=True)).sum())

    usual = leave_one_out.DEFAULT_GAMMA
    cautious = min(max(0.9 * decay, min(leave_one_out.GAMMAS)), usual)
    # `decay Z + b` is the label mass that arrives, and `b` is its mean.
    mean = terms.bias.sum(1)[graph.component]
    far = decay * terms.potential.sum(1) + mean < 0.1 * mean
    if far.sum() > 0.1 * mean.count_nonzero():
        return cautious
    # Chance alone gains about half a unit for each free class share.
    chance = 0.5 * int(present.sum() - present.any(1).sum())
    return cautious if log_likelihood(cautious) > log_likelihood(usual) + chance else usual


def _result(
    terms: Terms,
    gamma: float | None,
    convergence: Convergence,
    held: leave_one_out.HeldOut | None = None,
) -> ImbalancedResult:
    graph, labels, counts = terms.problem
    scores = terms.node_scores(gamma)
    # If most nodes tie, the typical spread is rounding error, which must not become confidence.
    typical = typical_spread(terms.problem, scores).clamp_(min=1e-3 * (gamma or 1) / graph.volume)
    temperature = DEFAULT_TEMPERATURE
    if held is not None and gamma is not None:
        temperature = leave_one_out.choose_temperature(held, gamma, typical)
    probabilities = class_probabilities(
        scores, counts[graph.component], typical[graph.component], labels.frequencies(), temperature
    )
    outputs = finish(terms.problem, scores / graph.unit[:, None], probabilities)
    return ImbalancedResult(*outputs, *convergence, gamma, temperature, terms, typical)
