"""Another model's class probabilities as experts."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.graph.smoothing import sum_of_steps
from pyg_mer.propagation import constants
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.coverage import centred, smoothness
from pyg_mer.propagation.experts import spread_errors
from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.splits import Splits, contrast, scarcity, spread, standardised
from pyg_mer.sparse import SparseMatrix, inverse_power


def count_classes(prior: Tensor, num_classes: int | None) -> int:
    check_is_tensor("prior", prior)
    if prior.dim() != 2 or num_classes not in (None, prior.size(1)):
        raise ValueError(
            f"'prior' must have shape [num_nodes, {num_classes or 'num_classes'}], but has "
            f"{list(prior.shape)}. Give every node a probability for each class, or with "
            "multilabel=True for each tag, as in prior[:, None] for one."
        )
    return prior.size(1)


def read_prior(prior: Tensor, labels: Labels) -> Tensor:
    """A copy, `[nodes, tasks, classes]`."""
    check_same_device("prior", prior.device, "y", labels.rows.device)
    if len(prior) != labels.num_rows:
        raise ValueError(
            f"'prior' has {len(prior)} rows but 'y' has {labels.num_rows}. Predict every node, "
            "the labelled ones too."
        )
    prior = prior.to(labels.rows.dtype, copy=True)
    valid = ((prior >= 0) & (prior <= 1)).all()
    if not (valid if labels.multilabel else valid & ((prior.sum(1) - 1).abs() < 0.02).all()):
        needs = "lie between 0 and 1" if labels.multilabel else "form rows that sum to 1"
        raise ValueError(
            f"'prior' holds probabilities, so its values must {needs}. Apply "
            f"{'sigmoid' if labels.multilabel else 'softmax'} to logits, and remove any NaN."
        )
    return torch.stack([1 - prior, prior], dim=2) if labels.multilabel else prior[:, None]


class Hints(NamedTuple):
    """A prior's logits, and their mean over each node's neighbourhood."""

    own: Tensor
    near: Tensor
    smoothness: Tensor  # [tasks, 1], how `own` correlates with its neighbours' mean
    misses: Tensor  # the labels that chance would get right, less twice those that the prior does
    rows: int  # of the prior. Further nodes are the other side of a two-sided graph.
    biased: Tensor  # [tasks, 1], whether the labels tell neither its worth nor the classes' sizes

    @classmethod
    def of(cls, prior: Tensor, walk: SparseMatrix, splits: Splits) -> "Hints":
        own = pad(contrast((prior + 1e-4).log_()), (0, 0, 0, 0, 0, splits.size - len(prior)))
        rows = len(prior)
        near = sum_of_steps(walk, centred(own, rows).flatten(1), constants.HOPS).view_as(own)
        guesses = one_hot(own[splits.nodes].argmax(2), own.size(2)).to(own.dtype)
        misses = (guesses * (splits.truth.mean(0) - 2 * splits.truth)).sum()
        # Labels that the prior misses so often may have been picked among its errors.
        biased = ~splits.have_two_classes | splits.are_hard.all() & (misses >= 0)
        return cls(own, walk @ near, smoothness(own, walk, rows), misses, rows, biased)

    def can_be_judged(self, graph: Tensor, splits: Splits) -> bool:
        """Whether the labels show how good the model is elsewhere. `graph` are logits without it.

        It is surer of labels that it was fitted on, and less sure of those picked for its errors.
        Or, if it is sure of all nodes, it agrees more often with the graph on the former.
        """
        top, predicted = centred(self.own, self.rows).max(2)
        chances = softmax(graph[:, 1:]).mean(1)
        chances[splits.nodes] = softmax(splits.held_out(graph))
        agreement = chances.gather(2, predicted[..., None])[..., 0]
        # Two labels that agree with each other count at both ends, which doubles that variance.
        z = max(
            abs(_excess(top, predicted, splits)), _excess(agreement, predicted, splits) / 2**0.5
        )
        # Having learnt the labels leaves too faint a sign in a model of 0s and 1s.
        return z**2 < 2 * constants.CHANCE and not self.is_hard()

    def is_hard(self) -> bool:
        """Whether nearly all of its probabilities are 0 or 1."""
        return bool((softmax(self.own[: self.rows]).amax(2) > 0.99).float().mean() > 0.9)

    def experts(self, splits: Splits) -> dict[str, Tensor]:
        own, near = (each[:, None].repeat(1, len(splits.counts), 1, 1) for each in self[:2])
        return {"prior": splits.scaled(own), "neighbours' prior": splits.scaled(near)}

    def pooled(self, logits: Tensor, held_out: Tensor, shares: Tensor, splits: Splits) -> Tensor:
        """Multiplies the graph's odds by those of a prior that the labels cannot judge."""
        # A model that saw few labels leans to the classes with most of them, at every node.
        varying = centred(self.own, self.rows)
        evidence = (self.own - shares.log()).lerp_(varying, splits.scarcity * splits.randomness)
        evidence *= _power(evidence, logits, held_out, splits, self.is_hard())
        near = constants.NEAR_PRIOR * self.smoothness.relu().square()
        pooled = (logits + evidence + near * standardised(self.near)) / (1 + near)
        # A very smooth model has read the graph, and with enough labels has learnt all it says.
        learnt = 1 - scarcity(splits.total / logits.size(2), constants.SCARCE_LABELS)
        return pooled.lerp_(evidence + shares.log(), learnt * self.smoothness.relu() ** 4)

    def corrected(self, logits: Tensor, walk: SparseMatrix, splits: Splits) -> Tensor:
        """The prior, mixed with its neighbours', plus its errors nearby and the graph's `logits`.

        The mix keeps the logits' mean and spread, so that a rare class stays rare.
        """
        beyond_chance = (self.smoothness - (constants.CHANCE / self.rows) ** 0.5).relu_()
        # A rough prior has no use for the edges, and a very smooth one has read them already.
        near = constants.NEAR_PRIOR * beyond_chance * (1 - beyond_chance.square())
        mean = self.own[: self.rows].mean(0)
        varying = self.own[: self.rows] - mean
        mixed = mean + spread(varying) * standardised(
            standardised(varying) + near * standardised(self.near[: self.rows])
        )
        # An error may stand alone, so only what remains without any one fold spreads.
        least, most = spread_errors(self.own[:, None], walk, splits).aminmax(dim=1)
        found = (least.relu_() + most.clamp_(max=0)).mul_(constants.CORRECTION * beyond_chance)
        found[: self.rows] += mixed
        # A useless prior misses labels too. The graph then counts, if it is the likelier cause.
        usual = logits[splits.predicted, 0].mean(0)
        gain = (splits.held_out(logits).log_softmax(2) - usual.log_softmax(1)) * splits.truth
        odds = (gain.sum(2, keepdim=True) * splits.fair).sum(0) - self.misses.relu()
        weight = odds.sigmoid() * (1 - self.smoothness.abs()).square() * splits.have_two_classes
        return found.addcmul_(logits[:, 0] - usual, weight)


def _excess(values: Tensor, predicted: Tensor, splits: Splits) -> float:
    """The z-score by which labelled nodes exceed the others of the same predicted class."""
    nodes, others = splits.nodes, splits.others
    usual = torch.zeros_like(splits.counts[0].T)
    usual.scatter_reduce_(0, predicted[others], values[others], "mean", include_self=False)
    excess = (values - usual.gather(0, predicted)).mean(1)
    variance = excess[others].square().mean() + 1e-6 * values.square().mean()
    variance *= 1 / len(nodes) + 1 / max(len(others), 1)
    return float(excess[nodes].mean() * inverse_power(variance, 0.5))


def _power(
    evidence: Tensor, logits: Tensor, held_out: Tensor, splits: Splits, hard: bool
) -> Tensor:
    """`[tasks, 1]`: the power of a prior's odds nearest to 1 that the graph does not refute.

    If the two err independently, the prior is as accurate as the graph's agreement with it on
    unlabelled nodes, over the graph's agreement with the labels.
    """
    usual = splits.shares[0].log()
    guesses = one_hot((evidence + usual).argmax(2), evidence.size(2)).to(evidence.dtype)
    evidence, guess = evidence[splits.others], guesses[splits.others]
    with_prior, margin = _agreement(softmax(logits[splits.others]), guess)
    with_labels, doubt = _agreement(softmax(held_out), splits.truth)
    most = ((with_prior + margin) / (with_labels - doubt)).where(with_labels > doubt, torch.inf)
    least = ((with_prior - margin) / (with_labels + doubt)).where(with_labels > doubt, 0)
    if hard:  # Its odds mean nothing. It is at best as accurate as on the labels.
        likely = (with_prior / with_labels).where(with_labels > 2 * doubt, torch.inf)
        most = likely.minimum(_agreement(guesses[splits.nodes], splits.truth)[0])
    # A model that reads the graph agrees with it for that reason, so only faint odds are raised.
    power, size = torch.ones_like(most), spread(evidence - evidence.mean(0))[0]
    for _ in range(constants.STEPS):
        claimed = _agreement(softmax(power * evidence + usual), guess)[0]
        too_faint = (claimed < least) & (power * size < 1)
        power = (0.9 * power).where(claimed > most, (1.2 * power).where(too_faint, power))
    return power


def _agreement(chances: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """`[tasks, 1]` each: a slope that is 0 by chance and 1 at best, and its margin of error."""
    classes = classes - classes.mean(0)
    products = ((chances - chances.mean(0)) * classes).sum(2, keepdim=True)
    products *= inverse_power(classes.square().sum(2, keepdim=True).mean(0))
    mean = products.mean(0)
    return mean, ((products - mean).square_().mean(0) * constants.CHANCE / len(products)).sqrt_()
