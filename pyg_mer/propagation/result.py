"""What a solve returns."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pyg_mer.propagation.problem import Problem


@dataclass(frozen=True, eq=False)
class PropagationResult:
    """The outcome of propagating labels.

    Attributes:
        scores: The method's score matrix `F`, `[num_nodes, num_classes]`. Nodes that no label
            reached hold the overall label frequencies.
        probabilities: `[num_nodes, num_classes]`, with rows that sum to 1. Labelled nodes keep
            their labels.
        reached: `[num_nodes]`, whether the node's connected component has a label.
        iterations: The number of conjugate-gradient steps.
        residual: The largest relative residual of any class, computed afresh from the solution.
            Rounding keeps it above about `1e-7` in float32.
        converged: Whether the iteration met `tol` and `residual` bears that out. If not, a
            `RuntimeWarning` was given.
    """

    scores: Tensor = field(repr=False)
    probabilities: Tensor = field(repr=False)
    reached: Tensor = field(repr=False)
    iterations: int
    residual: float
    converged: bool

    @property
    def predictions(self) -> Tensor:
        """The most probable class of every node, `[num_nodes]`."""
        return self.probabilities.argmax(1)


def finish(
    problem: Problem, scores: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A result's scores, probabilities and `reached`, given those of the reached nodes."""
    graph, labels, counts = problem
    reached = counts.any(1)[graph.component]
    scores, probabilities = (
        torch.where(reached[:, None], values, labels.frequencies())
        for values in (scores, probabilities)
    )
    probabilities[labels.nodes] = labels.rows / labels.rows.sum(1, keepdim=True)
    return labels.widen(scores), labels.widen(probabilities), reached
