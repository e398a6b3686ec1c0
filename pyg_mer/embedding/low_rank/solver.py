"""Minimises `||M - X Z X^T||_F^2 + lambda penalty(Z)`, given `G = X^T X` and `B = X^T M X`.

`G` is diagonal. With `C = G^-1/2 B G^-1/2` and `T = G^1/2 Z G^1/2`, the first term is
`||C - T||_F^2` plus a constant.
"""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

PENALTIES = ("semidefinite", "nuclear", "frobenius")
TOLERANCE = 1e-7
MAX_ITERATIONS = 2000
CHECK_EVERY = 10
RELAXATION = 1.6


class Solution(NamedTuple):
    """The solved problem, in float64."""

    z: Tensor
    gram: Tensor  # the diagonal of G
    similarity: Tensor  # B
    penalty_weight: float
    objective: float  # J(Z) - J(0), which does not need M itself
    duality_gap: float  # bounds J(Z) - min J, and is 0 for a closed form
    iterations: int


def map_eigenvalues(matrix: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


def spectral_norm(matrix: Tensor) -> float:
    return float(torch.linalg.eigvalsh(matrix).abs().max()) if len(matrix) else 0.0


class PenalisedProblem:
    def __init__(
        self, gram: Tensor, similarity: Tensor, penalty: str, weight: float | None = None
    ) -> None:
        self.gram = gram
        self.similarity = similarity
        self.penalty = penalty
        self.scale = torch.outer(gram, gram).sqrt()  # T = scale * Z
        self.target = similarity / self.scale
        self.weight = self._default_weight() if weight is None else weight

    def _default_weight(self) -> float:
        typical = float(self.gram.median()) if len(self.gram) else 0.0
        if self.penalty == "frobenius":
            return typical**2
        # Relative to C, which shrinks as the graph gets denser or noisier.
        return 2 * typical * self.target_norm

    @cached_property
    def target_norm(self) -> float:
        return spectral_norm(self.target)

    @cached_property
    def _semidefinite_spectrum(self) -> tuple[Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(self.target - torch.diag(self.weight / 2 / self.gram))
        return values.relu(), vectors

    def spectrum(self, solution: Solution) -> tuple[Tensor, Tensor]:
        """The ascending eigenvalues of the solution's `T`, and its eigenvectors."""
        if self.penalty == "semidefinite":
            return self._semidefinite_spectrum
        return torch.linalg.eigh(solution.z * self.scale)

    def solve(self) -> Solution:
        if not self.target.any():
            return self._solution(torch.zeros_like(self.target))
        if self.penalty == "frobenius":
            return self._solution(self.scale * self.similarity / (self.scale**2 + self.weight))
        values, vectors = self._semidefinite_spectrum
        t = (vectors * values) @ vectors.T
        if self.penalty == "semidefinite":
            return self._solution(t)
        solution = self._solution(t, self.lower_bound(t))
        return solution if self._is_optimal(solution) else self._admm(t)

    def objective(self, t: Tensor) -> float:
        z = t / self.scale
        if self.penalty == "nuclear":
            size = torch.linalg.eigvalsh(z).abs()
        else:
            size = z.square() if self.penalty == "frobenius" else z.diagonal()
        return float((t * (t - 2 * self.target)).sum() + self.weight * size.sum())

    def lower_bound(self, t: Tensor) -> float:
        """The nuclear problem's dual at a feasible point near the multiplier that `t` implies."""
        multiplier = 2 * (self.target - t) * self.scale
        clamped = map_eigenvalues(multiplier, lambda each: each.clamp(-self.weight, self.weight))
        # Clamping is the tighter way to feasibility unless G is ill-conditioned.
        shrunk = multiplier * (self.weight / max(spectral_norm(multiplier), self.weight))
        return max(self._dual(clamped), self._dual(shrunk))

    def _dual(self, multiplier: Tensor) -> float:
        return -float((self.target - multiplier / (2 * self.scale)).square().sum())

    def _solution(self, t: Tensor, lower_bound: float = torch.inf, iterations: int = 0) -> Solution:
        objective = self.objective(t)
        gap = max(objective - lower_bound, 0.0)
        z = t / self.scale
        return Solution(z, self.gram, self.similarity, self.weight, objective, gap, iterations)

    def _is_optimal(self, solution: Solution) -> bool:
        return solution.duality_gap <= TOLERANCE * float(self.target.square().sum())

    def _admm(self, start: Tensor) -> Solution:
        """Splits `T` into two semidefinite parts, on which the nuclear norm is a trace.

        Unlike thresholding `Z`, this allows a step size for each direction of `G`.
        """
        cost = self.weight / self.gram
        step = 8 * torch.outer(cost.clamp(max=1), cost.clamp(max=1)).sqrt()
        metric = step.sqrt()
        parts = torch.stack([start, torch.zeros_like(start)])
        duals = torch.zeros_like(parts)
        for iteration in range(1, MAX_ITERATIONS + 1):
            positive, negative = parts - duals
            t = (4 * self.target + step * (positive - negative)) / (4 + step)
            size = positive + negative - 2 * torch.diag(cost) / step
            duals += parts.lerp(torch.stack([size + t, size - t]) / 2, RELAXATION)
            parts = torch.stack([map_eigenvalues(d * metric, torch.relu) for d in duals]) / metric
            duals -= parts
            if iteration % CHECK_EVERY == 0:
                solution = self._solution(parts[0] - parts[1], self.lower_bound(t), iteration)
                if self._is_optimal(solution):
                    return solution
        warnings.warn(
            f"After {MAX_ITERATIONS} iterations the objective is {solution.objective:.6g}, at most "
            f"{solution.duality_gap:.3g} above the optimum. Lower 'embedding_dim', or use "
            "penalty='semidefinite', which has a closed form.",
            RuntimeWarning,
            stacklevel=2,
        )
        return solution
