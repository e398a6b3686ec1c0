"""The scores for a fixed `gamma`, and the balanced ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.propagation.contrast import ABSENT, centred, direction, typical_size
from pyg_mer.propagation.parts import Spread
from pyg_mer.propagation.potential import Potential
from pyg_mer.sparse import inverse_power

TEMPERATURE = 2.0


class Fixed(NamedTuple):
    """What turns rows of `Z` into logits, for the graph's nodes and new points alike."""

    potential: Potential
    gamma: float | None  # None for balanced scores
    typical: Tensor  # [components, tasks, 1], the usual size of a node's contrast

    def logits(self, values: Tensor, spread: Spread) -> Tensor:
        """They have the argmax of the scores."""
        present = spread(self.potential.problem.counts > 0)
        scores = _scores(self.potential, self.gamma, values, spread)
        unit = direction(*centred(scores, present), spread(self.typical))
        return unit.mul_(TEMPERATURE).masked_fill_(~present, ABSENT)


def fit_fixed(potential: Potential, gamma: float | None) -> tuple[Fixed, Tensor]:
    """Also returns the scores of the graph's nodes, in the unit of the given weights."""
    graph, _, counts = potential.problem
    spread = graph.components.spread
    scores = _scores(potential, gamma, potential.values, spread)
    typical = typical_size(centred(scores, spread(counts > 0))[1], graph.components)
    # If most nodes tie, that is rounding error, which must not become confidence.
    typical.clamp_(min=1e-3 * (gamma or 1) / graph.volume)
    unit = graph.unit.where(graph.unit > 0, 1)
    return Fixed(potential, gamma, typical), scores.div_(spread(unit))


def _scores(potential: Potential, gamma: float | None, values: Tensor, spread: Spread) -> Tensor:
    if gamma is None:
        return values * spread(inverse_power(potential.problem.counts))
    return torch.add(spread(potential.bias), values, alpha=gamma)
