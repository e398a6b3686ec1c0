"""Weighs the experts by how well they predict the labels that they did not see."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.propagation import constants
from pyg_mer.propagation.splits import Splits


class Weights(NamedTuple):
    """A logistic model on the experts' scores."""

    of_experts: dict[str, Tensor]  # each [tasks, 1]
    offsets: Tensor  # [tasks, classes]

    def logits(self, experts: dict[str, Tensor]) -> Tensor:
        shape = next(iter(experts.values())).shape
        total = self.offsets.expand(shape).clone()
        for name, weight in self.of_experts.items():
            total.addcmul_(experts[name], weight.expand(shape[1:]).contiguous())
        return total


def cross_fitted(experts: dict[str, Tensor], expected: dict[str, float], splits: Splits) -> Tensor:
    """`[labels, tasks, classes]`: each label's logits, from weights fitted without its fold."""
    logits = torch.empty_like(splits.truth)
    for fold in range(1, len(splits.counts)):
        own = splits.fold == fold
        scores = {name: each[splits.nodes[own], fold] for name, each in experts.items()}
        logits[own] = fit_weights(experts, expected, splits, fold).logits(scores)
    return logits


def fit_weights(
    experts: dict[str, Tensor], expected: dict[str, float], splits: Splits, split: int = 0
) -> Weights:
    """The most probable weights for the labels of a split, by Newton's method, for all tasks.

    A weight is `SMALL_WEIGHT * sinh(t)`, where `t` is normal around its expected value. That prior
    decides while labels are few, and its heavy tails let a few more labels overrule it.
    """
    # An even sample of the labels is enough, if they are very many.
    most = max(constants.BUDGET // 64 // splits.truth[0].numel(), 10_000)
    judged = (splits.turn % (1 + len(splits.turn) // most) == 0).nonzero()[:, 0]
    nodes, fold, truth = splits.nodes[judged], splits.fold[judged], splits.truth[judged].double()
    # A class's only label cannot be predicted from the others.
    fair = ((splits.counts[fold] > 0) | (truth == 0)).all(2).T[:, None]
    # These are [tasks, classes, experts, labels] and [tasks, classes, labels].
    held = torch.stack(
        [each[nodes, fold].permute(1, 2, 0) for each in experts.values()], 2
    ).double()
    truth, present = truth.permute(1, 2, 0), splits.counts[0, ..., None] > 0
    dispersion = splits.dispersion.double()
    weight = splits.seen[judged, split, 0, 0].double()
    counted = fair * weight / dispersion[..., None]
    counted *= (1 + 1 / (1 + weight.sum() / constants.MANY_LABELS)) / 2
    tasks, classes, count, _ = held.shape
    centre = held.new_tensor([expected.get(name, 0.0) for name in experts] + [0.0] * classes)
    scale = held.new_tensor([constants.SMALL_WEIGHT] * count + [2 / classes] * classes)
    start, scale = (centre / scale).asinh().expand(tasks, -1), scale * dispersion.sqrt()
    # Class ids expect equal classes, and soft labels their own mean.
    base = (splits.shares[split].double().log() * (1 - dispersion))[..., None]
    base = base.masked_fill(~present, -1e4)

    def evaluate(t: Tensor) -> tuple[Tensor, Tensor]:
        weights = scale * t.sinh()
        logits = (weights[:, None, None, :count] @ held)[:, :, 0] + weights[:, count:, None] + base
        logs = logits.log_softmax(1)
        return (t - start).square().sum(1) / 2 - (logs * truth * counted).sum((1, 2)), logs.exp_()

    t, length = start, held.new_ones(tasks, 1)
    loss, chance = evaluate(t)
    for _ in range(50):
        # The slope and the Gauss-Newton matrix, first for the weights and then for `t`.
        varying = held - (held * chance[:, :, None]).sum(1, keepdim=True)
        mass, excess = chance * counted, (chance - truth) * counted
        weighted = varying * mass[:, :, None]
        mixed, among = weighted.sum(3), mass.sum(2).diag_embed() - mass @ chance.mT
        top = torch.cat([(weighted @ varying.mT).sum(1), mixed.mT], 2)
        hessian = torch.cat([top, torch.cat([mixed, among], 2)], 1)
        slope = torch.cat([(held @ excess[..., None]).sum((1, 3)), excess.sum(2)], 1)
        stretch = scale * t.cosh()
        hessian = hessian * stretch[:, None] * stretch[..., None]
        hessian.diagonal(0, 1, 2).add_(1 + (slope * scale * t.sinh()).relu_())
        slope = slope * stretch + (t - start)
        step = torch.linalg.solve(hessian, slope)
        moves = (step * slope).sum(1, keepdim=True) * length > 1e-3
        if not moves.any():
            break
        tried = t - step * (moves * length / step.abs().amax(1, keepdim=True).clamp(min=1))
        new_loss, new_chance = evaluate(tried)
        better = (new_loss <= loss)[:, None]
        t, loss = tried.where(better, t), loss.minimum(new_loss)
        chance, length = new_chance.where(better[..., None], chance), (length / 4).where(~better, 1)
    weights = (scale * t.sinh()).to(splits.truth.dtype)
    offsets = weights[:, count:] + (base[..., 0] * present[..., 0]).to(weights.dtype)
    return Weights(dict(zip(experts, weights[:, :count, None].unbind(1), strict=True)), offsets)
