"""Class offsets that pull the sizes of the classes towards what the label counts suggest."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.propagation.classes import normalised_sums, softmax
from pyg_mer.propagation.parts import Parts

STEPS = 4
# A class is known only if it has a label, so its first one overstates it, and counts for less.
FIRST_LABEL = 0.5


class Shares(NamedTuple):
    """For each part and task, the shares that its classes should get, and how firmly."""

    parts: Parts
    target: Tensor  # [parts, tasks, classes]
    labels_a_class: Tensor  # [parts, tasks, 1]
    unevenness: Tensor  # [parts, tasks, 1], about 1 for a random sample of equally large classes

    @classmethod
    def from_counts(cls, parts: Parts, counts: Tensor, balanced: bool = False) -> "Shares":
        """The label frequencies, shrunk towards equal shares as far as chance explains the gap."""
        present, total = counts > 0, counts.sum(2, keepdim=True)
        classes = present.sum(2, keepdim=True).clamp_(min=1).to(counts.dtype)
        equal, frequency = present / classes, (counts / total).nan_to_num_()
        gap = (frequency - equal).square_().sum(2, keepdim=True)
        unevenness = (gap * total / (1 - 1 / classes)).nan_to_num_(0, 0)
        telling = counts.sub(counts.clamp(max=1), alpha=1 - FIRST_LABEL)
        target = (telling / telling.sum(2, keepdim=True)).nan_to_num_()
        target.lerp_(equal, (0.5 / unevenness).clamp_(max=1))
        return cls(parts, equal if balanced else target, total / classes, unevenness)

    @property
    def randomness(self) -> Tensor:
        """Counts more even than chance would leave them were chosen so, and say nothing."""
        return (4 * self.unevenness).clamp_(max=1)

    def fit(self, logits: Tensor, offsets: Tensor | None = None, sharpness: float = 1) -> Tensor:
        """Offsets near `firmness * log(target / the mean of softmax(logits + offsets))`.

        Given `offsets` are a start that saves half of the steps. With a `sharpness` above 1, the
        mean is nearer to the share of the predictions.
        """
        weights = softmax(sharpness * logits)
        firmness = ((self.labels_a_class * self.unevenness).sqrt() * self.randomness).double()
        goal = self.target * self.parts.sizes[:, None, None]
        power, absent = firmness / (1 + firmness), goal == 0
        # Factors in place of offsets leave a step without exponentials.
        factors = (
            torch.ones_like(goal) if offsets is None else (sharpness * offsets.double()).exp_()
        )
        for _ in range(2 * STEPS if offsets is None else STEPS):
            sizes = normalised_sums(weights, factors, self.parts.index)
            factors = factors.mul_(goal).div_(sizes.clamp_(min=1e-6)).pow_(power)
            factors.masked_fill_(absent, 1).clamp_(1e-30, 1e30)
        return factors.log_().div_(sharpness).to(logits.dtype)

    def shifted(self, logits: Tensor) -> Tensor:
        """Adds the fitted offsets in place."""
        return logits.add_(self.parts.spread(self.fit(logits)))
