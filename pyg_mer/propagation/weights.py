"""Weighs the experts by how well they predict the labels that they did not see."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_mer.linalg.systems import one_by_one
from pyg_mer.propagation import constants
from pyg_mer.propagation.splits import Splits, spread

NOT_OF_EDGES = "features", "share", "prior", "degrees"  # How those sources' names end.


class Expected(NamedTuple):
    """What is known about the weights before they are fitted."""

    hypotheses: list[dict[str, float]]  # each with the weights to expect
    untested: Tensor  # from `untested_nodes`
    both: Tensor  # from `may_matter`: how far the edges and an input can both tell the classes
    edges: Tensor  # and how far the edges can

    def changes(self, weights: dict[str, Tensor], splits: Splits) -> dict[str, Tensor]:
        """How the weights differ at untested nodes, where the edges are taken to tell the classes.

        The edges get back their expected weights, if they fall short of them in all. An input that
        is not smooth cannot tell the classes as well, and loses its own.
        """
        if not self.untested.any():
            return {}
        soft = {"interpolation": splits.dispersion.sqrt()}  # That weight reproduces it.
        gaps = {
            name: (constants.GRAPH.get(name, 0) - w).where(splits.are_hard, soft.get(name, 0) - w)
            for name, w in weights.items()
            if not name.endswith(NOT_OF_EDGES)
        }
        short = sum(gaps.values()) > 0
        return {
            name: self.edges * (gaps[name] * short if name in gaps else (self.both - 1) * weight)
            for name, weight in weights.items()
        }


class Weights(NamedTuple):
    """A logistic model on the experts' scores."""

    of_experts: dict[str, Tensor]  # each [tasks, 1]
    offsets: Tensor  # [tasks, classes]
    changes: dict[str, Tensor]  # to the weights, in full where a node is wholly `untested`
    untested: Tensor

    def logits(self, experts: dict[str, Tensor]) -> Tensor:
        shape = next(iter(experts.values())).shape
        total = self.offsets.expand(shape).clone()
        for name, weight in self.of_experts.items():
            total.addcmul_(experts[name], weight.expand(shape[1:]).contiguous())
        nodes = self.untested.flatten(1).any(1).nonzero()[:, 0]  # Mostly these are few.
        changed = sum((experts[name][nodes] * w for name, w in self.changes.items()), total[:1] * 0)
        return total.index_add_(0, nodes, changed * self.untested[nodes])

    def sizes(self, experts: dict[str, Tensor], splits: Splits, counted: Tensor) -> dict[str, Any]:
        """Each weight's mean over the nodes, times the root mean square of its scores."""
        nodes = splits.predicted
        share, sizes = self.untested[nodes, 0].mean(), {}
        for name, fitted in self.of_experts.items():
            weight = fitted + share * self.changes.get(name, 0)
            sizes[name] = (weight * counted * spread(experts[name][nodes, 0])[0]).squeeze().tolist()
        return sizes


def fit_weights(experts: dict[str, Tensor], expected: Expected, splits: Splits) -> Weights:
    """Finds the most probable weights under each hypothesis, and averages them by its evidence.

    A hypothesis gives the weights to expect. A weight is `SMALL_WEIGHT * sinh(t)`, where `t` is
    normal around that. This prior decides while labels are few, and its heavy tails let a few more
    labels overrule it. Newton's method runs for all hypotheses and tasks at once.
    """
    hypotheses = expected.hypotheses
    # An even sample of the labels is enough, if they are very many.
    most = max(constants.BUDGET // 64 // splits.truth[0].numel() // len(hypotheses), 10_000)
    judged = (splits.turn % (1 + len(splits.turn) // most) == 0).nonzero()[:, 0]
    nodes, fold, truth = splits.nodes[judged], splits.fold[judged], splits.truth[judged].double()
    # These are [tasks, classes, experts, labels] and [tasks, classes, labels].
    held = torch.stack([each[nodes, fold].permute(1, 2, 0) for each in experts.values()], 2)
    held, truth, counts = held.double(), truth.permute(1, 2, 0), splits.counts[0].double()
    dispersion, weight = splits.dispersion.double(), splits.weight[judged, 0, 0].double()
    counted = splits.fair[judged].permute(1, 2, 0) * weight / dispersion[..., None]
    counted *= (1 + 1 / (1 + weight.sum() / constants.MANY_LABELS)) / 2
    tasks, classes, count, _ = held.shape
    centre = [[each.get(name, 0.0) for name in experts] + [0.0] * classes for each in hypotheses]
    scale = held.new_tensor([constants.SMALL_WEIGHT] * count + [2 / classes] * classes)
    start = (held.new_tensor(centre) / scale).asinh()[:, None].expand(-1, tasks, -1)
    scale = scale * dispersion.sqrt()
    # The few labels of a rare class predict each other worse than all of them predict the rest.
    firmness, rare = torch.ones_like(scale), counts.sum(1) - counts.amax(1)
    rarity = (1 - rare / splits.total / constants.RARE_SHARE).relu_()[:, None]
    firmness[:, :count] += constants.SCARCE_LABELS * rarity / rare.clamp(min=1)[:, None]
    # Class ids expect equal classes, and soft labels their own mean.
    base = splits.shares[0].double().log() * (1 - dispersion) * (counts > 0)
    absent = base.masked_fill(counts == 0, -1e4)
    # Interpolation is exact where it suits, so that hypothesis leaves the weights no freedom.
    rigid = held.new_tensor([1e4 if "interpolation" in each else 1 for each in hypotheses])
    firmness = firmness * rigid[:, None, None]

    def evaluate(t: Tensor) -> tuple[Tensor, Tensor]:
        weights = scale * t.sinh()
        logits = (weights[..., :count].transpose(0, 1)[:, None] @ held).permute(2, 0, 1, 3)
        logs = (logits + (weights[..., count:] + absent)[..., None]).log_softmax(2)
        surprise = (firmness * (t - start).square()).sum(2) / 2
        return (surprise - (logs * (truth * counted)).sum((2, 3)))[..., None], logs.exp_()

    t, length = start, held.new_ones(*start.shape[:2], 1)
    loss, chance = evaluate(t)
    for _ in range(50):
        # The slope and the Gauss-Newton matrix, first for the weights and then for `t`.
        likely, excess = chance * counted, (chance - truth) * counted
        weighted = held * chance[..., None, :]
        mean = weighted.sum(2)
        weighted *= counted[:, None]
        inner = (weighted @ held.mT).sum(2) - (mean * counted) @ mean.mT
        mixed = weighted.sum(4) - likely @ mean.mT
        among = likely.sum(3).diag_embed() - likely @ chance.mT
        top = torch.cat([inner, mixed.mT], 3)
        hessian = torch.cat([top, torch.cat([mixed, among], 3)], 2)
        slope = (held @ excess.permute(1, 2, 3, 0)).sum(1).permute(2, 0, 1)
        slope = torch.cat([slope, excess.sum(3)], 2)
        stretch = scale * t.cosh()
        hessian = hessian * stretch[..., None, :] * stretch[..., None]
        hessian.diagonal(0, 2, 3).add_(firmness + (slope * scale * t.sinh()).relu_())
        slope = slope * stretch + firmness * (t - start)
        step = one_by_one(torch.linalg.solve, hessian, slope)  # Large ones have a single task.
        moves = (step * slope).sum(2, keepdim=True) * length > 1e-3
        if not moves.any():
            break
        tried = t - step * (moves * length / step.abs().amax(2, keepdim=True).clamp(min=1))
        new_loss, new_chance = evaluate(tried)
        better = new_loss <= loss
        t, loss = tried.where(better, t), loss.minimum(new_loss)
        chance, length = new_chance.where(better[..., None], chance), (length / 4).where(~better, 1)
    volume = one_by_one(torch.logdet, hessian) - firmness.log().sum(2)
    evidence = -loss - volume[..., None] / 2  # This is Laplace's approximation.
    evidence[0] += constants.FIRST_ODDS + 2 * expected.both.log()
    # Two rare labels that meet by chance predict each other, which counts twice for the edges.
    evidence[-1] += constants.FIRST_ODDS * rarity * (1 - expected.both.square())
    weights = (evidence.softmax(0) * scale * t.sinh()).sum(0).to(splits.truth.dtype)
    offsets = weights[:, count:] + base.to(weights.dtype)
    named = dict(zip(experts, weights[:, :count, None].unbind(1), strict=True))
    return Weights(named, offsets, expected.changes(named, splits), expected.untested)
