"""How large the classes are, and offsets that give them those sizes."""

import torch
from torch import Tensor

from pyg_mer.propagation import constants
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.splits import Splits, contrast
from pyg_mer.sparse import SparseMatrix


def label_shift(logits: Tensor, splits: Splits) -> Tensor:
    """`[tasks, classes]`: the log of a class's share of the unlabelled nodes over that of labels.

    It is 0 as far as chance explains how their predictions differ. Beyond that the labels are no
    random sample, and it is the EM estimate of Saerens, Latinne and Decaestecker (2002).
    """
    if not len(splits.others):
        return 0 * splits.shares[0]
    known, others = (
        softmax(splits.held_out(logits)),
        softmax(logits[splits.others, 1:]).flatten(0, 1),
    )
    usual = splits.average(known)
    variance = others.var(0, correction=0) + splits.average((known - usual).square_()) + 1e-12
    deviance = ((others.mean(0) - usual).square_() / variance).mean(1, keepdim=True)
    deviance *= (
        2
        / (1 / splits.total + 1 / len(splits.others))
        / (1 + constants.SCARCE_LABELS * known.size(2) / splits.total)
    )
    belief = (1 - constants.CHANCE / deviance).nan_to_num_(0).relu_()
    belief *= splits.are_hard  # Soft labels and numbers are no sample of classes.
    ratio = usual.new_ones(usual.shape)
    for _ in range(constants.STEPS if belief.any() else 0):
        ratio = (_mean(others, ratio) + 1e-3) / (usual + 1e-3)
    return ratio.log_().mul_(belief)


def pull(logits: Tensor, shares: Tensor, splits: Splits) -> Tensor:
    """Class offsets that take the mean probabilities a part of the way to `shares`."""
    # Label counts that miss a class say nothing of the sizes.
    complete = (splits.counts[0] > 0).all(1, keepdim=True)
    firmness = constants.FIRMNESS * splits.randomness * complete
    chances, factors = softmax(logits), torch.ones_like(shares)
    for _ in range(4):
        factors = (factors * shares / _mean(chances, factors).clamp_(min=1e-9)) ** firmness
    return factors.log_()


def towards_clean_cut(logits: Tensor, walk: SparseMatrix, splits: Splits) -> Tensor:
    """Class offsets that lean to or from the classes with many labels.

    A handful of labels gives the classes' sizes only roughly, and a narrow cut gives them well. So
    each of a few leanings counts by the likelihood of the label counts, over a power of its
    normalised cut.
    """
    leanings = logits.new_tensor(constants.LEANINGS)[:, None, None]
    offsets = leanings * constants.SHARPNESS * contrast(splits.shares[0].log())
    tried = logits[:, None] + offsets
    sizes = softmax(tried).mean(0).clamp_(min=1e-9)
    members = softmax(tried.mul_(constants.SHARPNESS))
    members[splits.nodes] = members[splits.nodes].lerp(
        splits.truth[:, None], splits.weight[:, None]
    )
    inside = (walk @ members).mul_(members).sum(0) / members.sum(0).clamp_(min=1e-9)
    cut = (1 - inside).mean(2, keepdim=True).clamp_(min=1e-4)
    merit = (splits.counts[0] * sizes.log()).sum(2, keepdim=True) - constants.CUT_POWER * cut.log()
    return (merit.softmax(0) * offsets).sum(0)


def _mean(chances: Tensor, factors: Tensor) -> Tensor:
    """The mean of the probabilities, once each class's is multiplied by its factor."""
    chances = chances * factors
    return chances.div_(chances.sum(-1, keepdim=True)).mean(0)
