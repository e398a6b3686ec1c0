"""Scores and probabilities for a fixed `gamma`, and the weights of the ranking."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.parts import Spread
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.potential import Potential
from pyg_mer.propagation.problem import RescaledGraph
from pyg_mer.sparse import SparseMatrix, inverse_power

TEMPERATURE = 2.0
# A node with less than this part of the mean mass hears the solver's error, not the labels.
FAINT_MASS = 1e-3
# The logit of a class that is ruled out. Unlike -inf, it can be averaged.
ABSENT = -1e4


class Fixed(NamedTuple):
    """What turns rows of `Z` into probabilities, for the graph's nodes and new points alike."""

    potential: Potential
    gamma: float | None  # None for balanced scores
    typical: Tensor  # [components, tasks, 1], the usual size of a node's centred scores

    def probabilities(self, values: Tensor, spread: Spread) -> Tensor:
        """They have the argmax of the scores. Far from all labels they are the label frequencies.

        A class with no label in the component may still have nodes there. It gets its overall
        frequency divided by one more than the component's labels, too little to be the argmax.
        """
        _, labels, counts = self.potential.problem
        total, present = counts.sum(2, keepdim=True), counts > 0
        rows, size = _centred(_scores(self.potential, self.gamma, values, spread), spread(present))
        # Rows of about unit size: smaller for faint scores, but never huge next to a label.
        logits = rows.div_(size.hypot(spread(self.typical))).mul_(TEMPERATURE)
        found = softmax(logits.masked_fill_(~spread(present), ABSENT))
        unseen = labels.frequencies() * ~present / (total.maximum(present.sum(2, keepdim=True)) + 1)
        seen = 1 - unseen.sum(2, keepdim=True)
        usual = torch.addcmul(unseen, counts * inverse_power(total), seen)
        heard = self.potential.total_mass(values, spread).div_(FAINT_MASS).clamp_(0, 1)
        return torch.addcmul(spread(unseen), found, spread(seen)).lerp_(spread(usual), 1 - heard)


def fit_fixed(potential: Potential, gamma: float | None) -> tuple[Fixed, Tensor]:
    """Also returns the scores of the graph's nodes, in the unit of the given weights."""
    graph, _, counts = potential.problem
    spread = graph.components.spread
    scores = _scores(potential, gamma, potential.values, spread)
    # A mean of roots, so that the peaks at the labels do not set it.
    typical = graph.components.mean(_centred(scores, spread(counts > 0))[1].sqrt()).square_()
    # If most nodes tie, that is rounding error, which must not become confidence.
    typical.clamp_(min=1e-3 * (gamma or 1) / graph.volume)
    unit = graph.unit.where(graph.unit > 0, 1)
    return Fixed(potential, gamma, typical), scores.div_(spread(unit))


def _scores(potential: Potential, gamma: float | None, values: Tensor, spread: Spread) -> Tensor:
    if gamma is None:
        return values * spread(inverse_power(potential.problem.counts))
    return torch.add(spread(potential.bias), values, alpha=gamma)


def _centred(scores: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Each row less its mean, and its root mean square, over the classes that are present."""
    present = present.to(scores.dtype)
    count = present.sum(2, keepdim=True).clamp_(min=1)
    contrast = (scores - (scores * present).sum(2, keepdim=True).div_(count)).mul_(present)
    # Scores can be too large or too small to square in float32.
    norm = torch.linalg.vector_norm(contrast, dim=2, keepdim=True, dtype=torch.float64)
    return contrast, norm.to(scores.dtype).div_(count.sqrt_())


class Support:
    """The root of a node's number of links over its component's mean, `[nodes, 1, 1]`.

    A leaf beside a label receives much mass for its degree, on the word of one link.
    """

    def __init__(self, graph: RescaledGraph) -> None:
        self.mean = graph.components.mean(_links(graph.adjacency))
        self.of_nodes = self.of_new_points(graph.adjacency, graph.components.spread)

    def of_new_points(self, adjacency: SparseMatrix, spread: Spread) -> Tensor:
        return _links(adjacency).div_(spread(self.mean)).sqrt_()


def _links(matrix: SparseMatrix) -> Tensor:
    """An isolated node counts as having one."""
    return matrix.pattern.by_row.ptr.diff().clamp_(min=1).to(matrix.dtype)[:, None, None]
