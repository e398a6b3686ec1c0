"""Turns the scores of a fixed `gamma`, or the default's logits, into probabilities."""

import torch
from torch import Tensor

from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.parts import Spread
from pyg_mer.propagation.potential import Potential
from pyg_mer.sparse import inverse_power

# Of the mean. A node that receives less has heard more of the solver's error than of the labels.
FAINT_MASS = 1e-3


def class_probabilities(
    potential: Potential, values: Tensor, logits: Tensor, spread: Spread
) -> Tensor:
    """Probabilities for the logits of some rows of `Z`.

    A class with no label in the component may still have nodes there. It gets its overall
    frequency divided by one more than the component's labels, too little to ever be the argmax.
    A node that no label's mass reaches gets the label frequencies.
    """
    _, labels, counts = potential.problem
    total, present = counts.sum(2, keepdim=True), counts > 0
    frequencies = labels.frequencies()
    unseen = frequencies * ~present / (torch.maximum(total, present.sum(2, keepdim=True)) + 1)
    seen = 1 - unseen.sum(2, keepdim=True)
    usual = torch.addcmul(unseen, counts * inverse_power(total), seen)
    probabilities = torch.addcmul(spread(unseen), softmax(logits), spread(seen))

    heard = potential.total_mass(values, spread).div_(FAINT_MASS).clamp_(0, 1)
    return probabilities.lerp_(spread(usual), 1 - heard)
