"""Estimates how often a model is right, without held-out labels and whatever its confidence."""

from torch import Tensor

from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.labels import Labels
from pyg_mer.sparse import SparseMatrix, inverse_power

SHARPNESS = 8.0


def reliability(logits: Tensor, unbiased: Tensor, labels: Labels, walk: SparseMatrix) -> Tensor:
    """For each task, from 0 for guesses to 1 for no error, from standardised logits.

    A wrong class agrees with the neighbours' predictions less than the right one would. So the
    average prediction's agreement is compared with that of the surest ones, that of the labels,
    and that of `unbiased`, the same logits without a leaning to some classes. The model's
    predictions for the labelled nodes prove nothing: it may have learnt those.
    """
    usual, around, agreement = _agreement(logits, walk)
    average = agreement.mean(0, keepdim=True)

    best = logits.topk(min(2, logits.size(2)), dim=2).values
    sureness = (best[..., :1] - best[..., -1:]).square_()
    of_surest = (agreement * sureness).sum(0) * inverse_power(sureness.sum(0))

    # Labels may overstate a class, so each class counts as often as it is predicted.
    known = labels.distributions()
    weight = (known * usual * inverse_power(known.sum(0))).sum(2, keepdim=True)
    weight *= inverse_power(weight.sum(0))
    of_labels = (weight * around[labels.nodes] * (known - usual)).sum((0, 2), keepdim=True)
    # Less a standard error, as a few labels can agree well by chance.
    of_labels -= ((agreement - average).square_().mean(0) * weight.square().sum(0)).sqrt_()

    of_unbiased = _agreement(unbiased, walk)[2].mean(0)
    attainable = of_labels.maximum(of_surest).maximum(of_unbiased).clamp_(min=1e-9)
    return (average / attainable).clamp_(0, 1)


def _agreement(logits: Tensor, walk: SparseMatrix) -> tuple[Tensor, Tensor, Tensor]:
    """The classes' shares, their excess among a node's neighbours, and its agreement with that."""
    predicted = softmax(SHARPNESS * logits)
    usual = predicted.mean(0)
    around = walk @ predicted.sub_(usual)
    return usual, around, (around * predicted).sum(2, keepdim=True)
