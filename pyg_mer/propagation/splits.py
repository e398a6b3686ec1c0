"""Cross-fitting: every expert runs on several subsets of the labels at once.

Scores have the shape `[nodes, splits, tasks, classes]` and sum to 0 over the classes. Split 0 has
all labels and split `k` lacks fold `k`, so every label has scores that never saw it.
"""

from typing import TypeVar

import torch
from torch import Tensor

from pyg_mer.propagation import constants
from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.problem import Problem
from pyg_mer.sparse import Features, inverse_power

Count = TypeVar("Count", float, Tensor)


def node_keys(problem: Problem) -> Tensor:
    """A pseudo-random number for each node, from its surroundings rather than from its id.

    It is three rounds of Weisfeiler-Lehman hashing. Ids only order the nodes that look alike.
    """
    adjacency = problem.graph.adjacency
    links = adjacency.with_values(torch.ones_like(adjacency.values, dtype=torch.float64))
    keys = problem.labels.is_labelled()[:, None] + 1
    for _ in range(3):
        keys = ((links @ keys.double()).long() + 7919 * keys) % 1_000_003
        keys = keys * (keys + 12_345) % 1_000_003
    ties = torch.rand(len(keys), generator=torch.Generator().manual_seed(0), device="cpu")
    return keys[:, 0] + ties.to(keys.device, torch.float64)


def with_features(keys: Tensor, embedding: Features | None) -> Tensor:
    """The keys, with nodes whose surroundings look alike ordered by their features."""
    if not isinstance(embedding, Tensor):
        return keys
    length = embedding.norm(dim=1).double()  # It does not depend on the embedding's basis.
    return keys.floor() + length.tanh_() / 2 + 1e-7 * keys.frac()


def deal(nodes: Tensor, keys: Tensor) -> Tensor:
    """Each node's turn when they are dealt to the folds. It does not depend on their labels."""
    return keys[nodes].argsort().argsort()


class Splits:
    """The labels that each split sees, and the means and scales that follow from them."""

    def __init__(self, labels: Labels, keys: Tensor, folds: int) -> None:
        self.nodes, self.size, self.turn = labels.nodes, labels.num_nodes, deal(labels.nodes, keys)
        self.fold = fold = self.turn % folds + 1
        # A sample of the unlabelled nodes is enough to compare them with the labelled ones.
        others = (~labels.is_labelled()[: labels.num_rows]).nonzero()[:, 0]
        self.others = others[:: 1 + 64 * len(others) * labels.rows[0].numel() // constants.BUDGET]
        self.predicted = self.others if len(others) else self.nodes
        self.truth = labels.distributions()
        splits = torch.arange(int(fold.max()) + 1, device=fold.device)
        self.weight = labels.weights()
        self.total = float(self.weight.sum())
        self.seen = (fold[:, None] != splits)[..., None, None] * self.weight[:, None]
        self.known = self.truth[:, None] * self.seen
        self.counts = self.known.sum(0)
        self.have_two_classes = (self.counts[0] > 0).sum(1, keepdim=True) > 1
        # A class's only label cannot be predicted from the others.
        self.fair = ((self.counts[fold] > 0) | (self.truth == 0)).all(2, keepdim=True)
        # Soft labels vary less than class ids of the same frequencies, for which this is 1.
        # Measured from the first label, so that equal labels have a variance of exactly 0.
        mean = self.truth[0] + self.average(self.truth - self.truth[0])
        variance = self.average((self.truth - mean).square())
        ratio = variance.sum(1, keepdim=True) / (mean * (1 - mean)).sum(1, keepdim=True)
        self.dispersion = ratio.nan_to_num_(1, 1).clamp_(1e-12, 1)
        self.are_hard = self.dispersion > 0.999
        # About 1 for a random sample of equally large classes, which is no sign that they differ.
        total, classes = self.counts.sum(2, keepdim=True), self.counts.size(2)
        unevenness = contrast(self.counts).square().sum(2, keepdim=True) * inverse_power(total)
        chance = self.dispersion * (1 - 1 / classes) / unevenness.clamp(min=1e-12)
        shares = (self.counts + 0.5) / (total + 0.5 * classes)
        self.shares = shares + (1 / classes - shares) * (chance / 2).clamp_(max=1)
        # Counts more even than chance would leave them were chosen so, and hide the sizes.
        self.randomness = (constants.CHANCE * unevenness[0]).clamp_(max=1)
        self.scarcity = scarcity(self.total, constants.MANY_LABELS)

    def average(self, rows: Tensor) -> Tensor:
        """The mean over all labels, each by its weight."""
        return (rows * self.weight).sum(0) / self.weight.sum()

    def mean(self, rows: Tensor) -> Tensor:
        """The mean over the labels that each split sees."""
        return (rows * self.seen).sum(0) / self.seen.sum(0).clamp_(min=1e-12)

    def centred(self, rows: Tensor) -> Tensor:
        return (rows - self.mean(rows)).mul_(self.seen)

    def hold(self, beliefs: Tensor, known: Tensor | None = None) -> Tensor:
        """Overwrites the beliefs of the nodes whose labels a split sees."""
        unseen = 1 - self.seen
        held = torch.addcmul(self.known if known is None else known, beliefs[self.nodes], unseen)
        return beliefs.index_copy_(0, self.nodes, held)

    def held_out(self, scores: Tensor) -> Tensor:
        """`[labels, tasks, classes]`: each labelled node's scores in the split that lacks it."""
        return scores[self.nodes, self.fold]

    def scaled(self, scores: Tensor, least: float = 1e-8) -> Tensor:
        """Scales each split, in place, to a mean square of 1 over the nodes unlabelled in it."""
        squares = scores.square()
        if len(self.others):
            squares.index_copy_(0, self.nodes, squares[self.nodes] * (1 - self.seen))
        count = self.size - self.seen.sum(0) * bool(len(self.others))
        mean = squares.sum(0).mean(2, keepdim=True) / count
        # Scores far below the labels' own spread are rounding error, which must stay small.
        factor = inverse_power(mean.clamp_(min=least * self.dispersion), 0.5)
        return scores.mul_(factor.expand(scores.shape[1:]).contiguous())


def scarcity(count: Count, enough: float) -> Count:
    """1 for no labels, a half for `enough`, and 0 for many more."""
    return 1 / (1 + (count / enough) ** 2)


def spread(scores: Tensor) -> Tensor:
    """`[1, tasks, 1]`: the root mean square of `[nodes, tasks, classes]`."""
    return scores.square().mean((0, 2), keepdim=True).sqrt_()


def standardised(scores: Tensor) -> Tensor:
    return scores * inverse_power(spread(scores))


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """`[1, tasks, 1]`, of scores whose means are 0."""
    return (standardised(first) * standardised(second)).mean((0, 2), keepdim=True)


def contrast(scores: Tensor) -> Tensor:
    """Each row less its mean over the classes."""
    return scores - scores.mean(-1, keepdim=True)
