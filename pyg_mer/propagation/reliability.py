"""Estimates how often a model is right, without held-out labels and whatever its confidence."""

import torch
from torch import Tensor

from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.shares import softmax
from pyg_mer.sparse import SparseMatrix, inverse_power

SHARPNESS = 8.0


def reliability(logits: Tensor, labels: Labels, walk: SparseMatrix) -> Tensor:
    """For each task, from 0 for guesses to 1 for no error. `logits` are standardised.

    A wrong class agrees with the neighbours' predictions less than the right one would. So the
    average prediction's agreement is compared with that of the surest ones, and with that of the
    labels. The model's predictions for the labelled nodes prove nothing: it may have learnt those.
    """
    predicted = softmax(SHARPNESS * logits)
    usual = predicted.mean(0)
    around = walk @ predicted.sub_(usual)
    agreement = (around * predicted).sum(2, keepdim=True)
    average = agreement.mean(0, keepdim=True)

    best = logits.topk(min(2, logits.size(2)), dim=2).values
    sureness = (best[..., :1] - best[..., -1:]).square_()
    of_surest = (agreement * sureness).sum(0) * inverse_power(sureness.sum(0))
    of_labels = (around[labels.nodes] * (labels.distributions() - usual)).sum(2, keepdim=True)
    # Less a standard error, as a few labels can agree well by chance.
    error = (agreement - average).square_().mean(0).div_(len(labels.nodes)).sqrt_()
    attainable = torch.maximum(of_surest, of_labels.mean(0) - error).clamp_(min=1e-9)
    return (average / attainable).clamp_(0, 1)
