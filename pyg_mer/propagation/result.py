"""What a solve returns."""

import warnings
from dataclasses import dataclass, field

from torch import Tensor

from pyg_mer.propagation.problem import Problem


@dataclass(frozen=True, eq=False)
class PropagationResult:
    """The outcome of propagating labels.

    Attributes:
        scores: The method's score matrix, `[num_nodes, num_classes]`. A linear system's scores are
            0 at nodes that no label reached.
        reached: `[num_nodes]`, whether the node's connected component has a label.
        iterations: The number of solver steps. A multigrid cycle counts as ten.
        residual: The largest relative residual of any class, computed afresh from the solution.
            Rounding keeps it above about `1e-7` in float32.
        converged: Whether the iteration met `tol` and `residual` bears that out. If not, a
            `RuntimeWarning` was given.
    """

    scores: Tensor = field(repr=False)
    _probabilities: Tensor = field(repr=False)
    _one_class: bool = field(repr=False)
    reached: Tensor = field(repr=False)
    iterations: int
    residual: float
    converged: bool

    @property
    def probabilities(self) -> Tensor:
        """`[num_nodes, num_classes]`. Labelled nodes keep their labels."""
        if self._one_class:
            warnings.warn(
                "All labels are of one class, or share a tag, so every node gets it with "
                "probability 1. To find the nodes most like them, read the 'ranking' of "
                "ImbalancedLabelPropagation's solve(...). Or label some nodes that differ: a "
                "negative class id means unlabelled.",
                stacklevel=2,
            )
        return self._probabilities

    @property
    def predictions(self) -> Tensor:
        """The most probable class of every node, `[num_nodes]`."""
        return self.probabilities.argmax(1)


def finish(
    problem: Problem, scores: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor, bool, Tensor]:
    """The first fields of a result. It overwrites the labelled nodes' `probabilities`."""
    labels = problem.labels
    labels.hold(probabilities, labels.distributions())
    one_class = labels.rows.size(2) == 1
    if labels.multilabel:
        # A prior can still tell the nodes apart.
        shared = ~labels.rows[..., 0].any(0)
        one_class = bool((probabilities[:, shared, 1] == 1).all(0).any())
    own = slice(labels.num_rows)
    return (
        labels.widen(scores[own]),
        labels.widen(probabilities[own]),
        one_class,
        problem.reached()[own],
    )
