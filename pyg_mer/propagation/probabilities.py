"""Turns signed scores of any scale into probabilities with the same argmax."""

import torch
from torch import Tensor

from pyg_mer.propagation.problem import Problem

DEFAULT_TEMPERATURE = 2.0


def _centre(scores: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Each row less its mean, and its root mean square, over the classes that are present."""
    count = present.sum(1, keepdim=True).clamp_(min=1)
    scores = scores * present
    centred = (scores - scores.sum(1, keepdim=True) / count) * present
    # Scores can be too large or too small to square in float32.
    norm = torch.linalg.vector_norm(centred, dim=1, keepdim=True, dtype=torch.float64)
    return centred, norm.to(scores.dtype) / count.to(scores.dtype).sqrt()


def typical_spread(problem: Problem, scores: Tensor) -> Tensor:
    """The median root mean square of each component's unlabelled nodes, or 0 if it has none."""
    graph, labels, counts = problem
    spread = _centre(scores, (counts > 0)[graph.component])[1].flatten()
    unlabelled = ~labels.is_labelled()
    if len(counts) == 1:  # Usual, and needs no sort.
        return spread[unlabelled].median().nan_to_num()[None]
    spread, component = spread[unlabelled], graph.component[unlabelled]
    # Non-negative floats are ordered as their bits are, so one key sorts by both.
    order = ((component << 32) + spread.float().view(torch.int32)).argsort()
    size = component.bincount(minlength=len(counts))
    middle = size.cumsum(0) - size // 2 - 1
    return torch.cat([spread[order], spread.new_zeros(1)])[middle] * (size > 0)


def logits(scores: Tensor, present: Tensor, typical: Tensor) -> Tensor:
    """Rows of about unit size: smaller for faint scores, but never huge next to a label."""
    centred, spread = _centre(scores, present)
    return centred / torch.hypot(spread, typical[:, None]).clamp_(
        min=torch.finfo(spread.dtype).tiny
    )


def class_probabilities(
    scores: Tensor, counts: Tensor, typical: Tensor, frequencies: Tensor, temperature: float
) -> Tensor:
    """Probabilities for rows of scores. `counts` and `typical` are those of each row's component.

    A class with no label in the component may still have nodes there. It gets its overall
    frequency divided by one more than the component's labels, too little to ever be the argmax.
    """
    present = counts > 0
    scaled = temperature * logits(scores, present, typical)
    seen = torch.maximum(counts.sum(1), present.sum(1))
    unseen = frequencies * ~present / (seen[:, None] + 1)
    # Transposed, because a softmax along a few classes is several times slower.
    shares = scaled.masked_fill_(~present, torch.finfo(scaled.dtype).min).T.softmax(0).T
    return torch.addcmul(unseen, shares, 1 - unseen.sum(1, keepdim=True))
