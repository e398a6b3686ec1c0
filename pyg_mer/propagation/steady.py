"""The default: from the potential to class logits, by steps that are all continuous.

Each node's direction in class space and its arriving mass are held to the shares of `Shares`, and
agreed with its neighbours. Where the mass alone cuts the graph cleanly, the shares yield to it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.smoothing import random_walk
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.contrast import ABSENT, centred, direction, typical_size
from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.parts import Spread
from pyg_mer.propagation.potential import Potential
from pyg_mer.propagation.shares import Shares
from pyg_mer.propagation.support import Support
from pyg_mer.sparse import SparseMatrix, inverse_power

# The weights of the logits' terms.
FIRST_DIRECTION, MASS, VOTES = 3.0, 4.0, 6.0
ROUNDS, HOPS = 2, 4
# The mass's own classes: their sharpness, and where the trust in them is a half.
SHARPNESS, CLEAR_CUT, PLAUSIBLE_DEVIANCE, UNEVEN_COUNTS = 32.0, 0.045, 2.5, 1.8
# The rounds need sharper logits than their accuracy warrants.
TEMPERATURE = 0.6


class Steady(NamedTuple):
    """What the default fitted, which scores the graph's nodes and new points alike."""

    potential: Potential
    typical: Tensor  # [components, tasks, 1], the usual size of a node's contrast
    trust: Tensor  # [components, tasks, 1], in the mass's own classes
    offsets: Tensor  # [components, tasks, classes]
    ballots: Tensor  # [nodes, tasks, classes], which a node averages over its neighbours

    def logits(self, values: Tensor, walk: SparseMatrix, support: Tensor, spread: Spread) -> Tensor:
        """For rows of `Z`, whose weights to the nodes are the rows of `walk`."""
        relative = _relative(self.potential, values, spread)
        present = spread(self.potential.problem.counts > 0)
        unit = direction(*centred(relative, present), spread(self.typical))
        mass = _log_mass(self.potential, relative * support, spread)
        own = _own_logits(self.potential, unit, mass, self.trust, spread)
        own.add_(walk @ self.ballots, alpha=VOTES)
        return own.add_(spread(self.offsets)).mul_(TEMPERATURE)


def fit_steady(potential: Potential) -> tuple[Steady, Tensor]:
    """Also returns the logits of the graph's nodes."""
    graph, labels, counts = potential.problem
    parts, walk = graph.components, random_walk(graph.adjacency)
    relative = _relative(potential, potential.values, parts.spread)
    contrast, size = centred(relative, parts.spread(counts > 0))
    # If most nodes tie, the typical size is rounding error, which must not become confidence.
    noise = 1e-3 + 100 * torch.finfo(size.dtype).eps * inverse_power(potential.decay.to(size))
    typical = typical_size(size, parts).mul_(0.5).clamp_(min=noise)
    unit = direction(contrast, size, parts.spread(typical))
    mass = _log_mass(potential, relative.mul_(Support(walk, parts).of_nodes), parts.spread)

    shares = Shares.from_counts(parts, counts)
    first = torch.add(parts.spread(_leaning(counts, 0)), unit, alpha=FIRST_DIRECTION)
    offsets = shares.fit(first)
    first += parts.spread(offsets)
    by_mass = softmax(parts.spread(_leaning(counts, SHARPNESS)).add(mass, alpha=SHARPNESS))
    sizes = parts.mean(by_mass)
    trust = _trust(potential, shares, by_mass, softmax(2 * first), walk)
    beliefs = softmax(first).lerp_(by_mass, parts.spread(trust))
    shares = shares._replace(target=shares.target.lerp(sizes * (counts > 0), trust))
    offsets *= 1 - trust

    own = _own_logits(potential, unit, mass, trust, parts.spread)
    for finished in range(1, ROUNDS + 1):
        ballots = _averaged(beliefs, walk, labels, HOPS - 1)
        logits = torch.add(own, walk @ ballots, alpha=VOTES)
        offsets = shares.fit(logits, offsets, sharpness=1.5)
        logits += parts.spread(offsets)
        if finished < ROUNDS:
            beliefs = softmax(logits)
    return Steady(potential, typical, trust, offsets, ballots), logits.mul_(TEMPERATURE)


def _averaged(beliefs: Tensor, walk: SparseMatrix, labels: Labels, hops: int) -> Tensor:
    """Averages over neighbours `hops` times, with the labels held. It overwrites `beliefs`."""
    known = labels.distributions()
    for _ in range(hops):
        beliefs = walk @ labels.hold(beliefs, known)
    return labels.hold(beliefs, known)


def _relative(potential: Potential, values: Tensor, spread: Spread) -> Tensor:
    """`Z / b`, in which every class has the same total weight."""
    return values * spread(inverse_power(potential.bias))


def _log_mass(potential: Potential, relative: Tensor, spread: Spread) -> Tensor:
    """Half of the mean is added, so that the faint traces far from all labels decide nothing."""
    return (spread(potential.decay.to(relative)) * relative).clamp_(min=-1).add_(1.5).log_()


def _leaning(counts: Tensor, weight: Tensor | float) -> Tensor:
    """The logits of each component's label counts."""
    return (counts.log() * (0.8 * weight)).masked_fill_(counts == 0, ABSENT)


def _own_logits(
    potential: Potential, unit: Tensor, mass: Tensor, trust: Tensor, spread: Spread
) -> Tensor:
    own = unit.mul_(spread(1 - trust)).add_(mass, alpha=MASS)
    return own.add_(spread(_leaning(potential.problem.counts, MASS * trust)))


def _trust(
    potential: Potential, shares: Shares, by_mass: Tensor, by_direction: Tensor, walk: SparseMatrix
) -> Tensor:
    """How far to trust the classes of the mass, from 0 to 1.

    Few links may cross between them, and fewer than between those of the direction. And the label
    counts must be a likely sample of them, but not of equally large classes.
    """
    graph, labels, counts = potential.problem
    parts = graph.components

    def cut(beliefs: Tensor) -> Tensor:
        beliefs = labels.hold(beliefs, labels.distributions())
        return 1 - parts.mean((walk @ beliefs).mul_(beliefs).sum(2, keepdim=True))

    # Without the labelled nodes, or a class that holds nothing but its labels would seem likely.
    sizes = parts.sum(labels.hold(by_mass, torch.zeros_like(labels.rows))).clamp_(min=1e-3)
    expected = sizes * (counts.sum(2, keepdim=True) / sizes.sum(2, keepdim=True))
    deviance = (torch.xlogy(counts, counts) - torch.xlogy(counts, expected)).sum(2, keepdim=True)
    doubts = (
        cut(by_mass) / cut(by_direction).clamp_(1e-6, CLEAR_CUT),
        deviance / PLAUSIBLE_DEVIANCE,
        UNEVEN_COUNTS / shares.unevenness,
    )
    return 1 / (1 + torch.stack(doubts).pow_(8).sum(0))
