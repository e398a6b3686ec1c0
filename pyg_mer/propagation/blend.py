"""The default: experts score every node, and their out-of-fold scores decide what each weighs."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.smoothing import random_walk
from pyg_mer.limits import check_fits_memory
from pyg_mer.progress import progress_bar
from pyg_mer.propagation import constants
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.coverage import may_matter
from pyg_mer.propagation.experts import (
    diffusion,
    from_beliefs,
    interpolation,
    ridge,
    spread_errors,
    votes,
)
from pyg_mer.propagation.fixed import ABSENT
from pyg_mer.propagation.prior import Hints
from pyg_mer.propagation.problem import Problem, pose
from pyg_mer.propagation.shares import label_shift, pull, towards_clean_cut
from pyg_mer.propagation.solver import Convergence, Stopping
from pyg_mer.propagation.splits import Splits, deal, node_keys, scarcity, with_features
from pyg_mer.propagation.views import Views, make_views
from pyg_mer.propagation.weights import Expected, Weights, fit_weights
from pyg_mer.sparse import SparseMatrix


class Blended(NamedTuple):
    logits: Tensor  # [nodes, tasks, classes], from all labels
    held_out: Tensor  # the same without each node's own label, and before the classes' sizes count
    weights: dict[str, Any]  # of each source: a number, or a list with one for each task
    decay: float
    convergence: Convergence


@dataclass(frozen=True)
class Blend:
    """The settings of the blend and its evidence, which share no memory with the caller's."""

    decay: float | Literal["auto"]
    stopping: Stopping
    progress: bool | None
    views: Views = field(default_factory=dict)
    prior: Tensor | None = None
    gamma: float | None = None
    balanced: bool = False

    def reading(self, problem: Problem, x: object, prior: Tensor | None = None) -> "Blend":
        """Does the work that needs no labels."""
        labels = problem.labels
        columns, scores = labels.rows[0].numel(), 12 * (_count_folds(problem) + 1)
        check_fits_memory(
            scores * labels.num_nodes * columns * labels.rows.itemsize,  # A dozen experts are held.
            labels.rows.device,
            f"'y' has {columns} classes or tags for {labels.num_nodes} nodes",
            "Predict fewer at a time, or pass a fixed 'gamma' and no 'x' or 'prior'.",
        )
        views = make_views(problem, x, node_keys(problem), self.progress)
        return replace(self, views=views, prior=prior)

    @property
    def graph_alone(self) -> bool:
        return self.prior is None and "smoothed features" not in self.views

    def _keys(self, problem: Problem) -> Tensor:
        return with_features(node_keys(problem), self.views.get("smoothed features"))

    def __call__(self, problem: Problem) -> Blended:
        walk = random_walk(problem.graph.adjacency)
        splits = Splits(problem.labels, self._keys(problem), _count_folds(problem))
        hints = None if self.prior is None else Hints.of(self.prior, walk, splits)
        with progress_bar("Label propagation", self.progress, " steps", total=3) as bar:
            experts, untested, decay, convergence = diffusion(
                problem, splits, self.gamma, self.decay, self.stopping
            )
            bar.update()
            experts |= {name: ridge(v, splits, self.stopping.tol) for name, v in self.views.items()}
            bar.update()
            expected = _expected(experts, untested, problem, walk, splits)
            if hints is not None and not hints.biased.all():
                without = fit_weights(experts, expected, splits).logits(experts)
                if hints.can_be_judged(without, splits):
                    experts |= hints.experts(splits)
                    expected = _expected(experts, untested, problem, walk, splits)
            weights = self._weigh(experts, expected, problem, walk, splits)
            logits = weights.logits(experts)
            bar.update()
        held_out = logits[:, 0].index_copy(0, splits.nodes, splits.held_out(logits))
        counted = torch.ones_like(splits.are_hard) if hints is None else ~hints.biased
        named = weights.sizes(experts, splits, counted)
        logits = self._adjusted(logits, hints, "prior" in experts, problem, walk, splits)
        return Blended(logits, held_out, named, decay, convergence)

    def _weigh(
        self, experts: dict[str, Tensor], expected: Expected,
        problem: Problem, walk: SparseMatrix, splits: Splits,
    ) -> Weights:  # fmt: skip
        """Fits the weights, adds the second round to `experts`, and fits them again."""
        if soft := not splits.are_hard.all():
            experts["interpolation"] = interpolation(problem, splits, self.stopping)
            expected.hypotheses.insert(0 if self.graph_alone else 1, {"interpolation": 1.0})
        else:
            experts["labelled neighbours"] = votes(walk, splits)
        # Until it is self-trained, the embedding stands in for that source too.
        names = "smoothed features", "self-trained features"
        untrained = [h | {names[0]: sum(h.get(n, 0) for n in names)} for h in expected.hypotheses]
        first = fit_weights(experts, expected._replace(hypotheses=untrained), splits)
        logits = first.logits(experts)
        if soft:  # A wrong class id says too little to pass on.
            experts["neighbours' errors"] = splits.scaled(spread_errors(logits, walk, splits))
        beliefs = _beliefs(logits, first.offsets, splits, walk if self.graph_alone else None)
        embedding = self.views.get("smoothed features")
        experts |= from_beliefs(beliefs, walk, problem.graph.directions, embedding, splits)
        return fit_weights(experts, expected, splits)

    def _adjusted(
        self, logits: Tensor, hints: Hints | None, judged: bool,
        problem: Problem, walk: SparseMatrix, splits: Splits,
    ) -> Tensor:  # fmt: skip
        """The logits from all labels, with the classes' sizes and any prior that was not judged."""
        labels = problem.labels
        held_out, shift = splits.held_out(logits), label_shift(logits, splits)
        fitted, logits = logits, logits[:, 0] + shift
        shares = softmax(splits.shares[0].log() + shift)
        if hints is not None and not judged and not hints.biased.all():
            logits = hints.pooled(logits, held_out, shares, splits)
        logits += pull(logits, shares, splits)
        if hints is not None and hints.biased.any():
            logits = hints.corrected(fitted, walk, splits).where(hints.biased, logits)
            shares = softmax(logits[: labels.num_rows]).mean(0).where(hints.biased, shares)
        if self.balanced:
            logits = logits - shares.log()
        if self.graph_alone:
            logits = logits.where(problem.reached()[:, None, None], labels.frequencies().log())
        # Only a prior can predict a class that has no label.
        return logits.masked_fill_(splits.counts[0] == 0, ABSENT) if hints is None else logits

    def cross_validate(self, problem: Problem) -> Tensor:
        """`[labels, tasks, classes]`: each label's logits from a whole run without its fold.

        The experts' own folds would not do, as their weights are fitted to all labels.
        """
        labels, quiet = problem.labels, replace(self, progress=False)
        fold = deal(labels.nodes, self._keys(problem)) % constants.FOLDS
        logits, count = torch.zeros_like(labels.rows), int(fold.max()) + 1
        with progress_bar("Cross-validation", self.progress, " folds", total=count) as bar:
            for number in range(count if count > 1 else 0):
                own = fold == number
                rest = labels._replace(nodes=labels.nodes[~own], rows=labels.rows[~own])
                logits[own] = quiet(pose(problem.graph, rest)).logits[labels.nodes[own]]
                bar.update()
        return logits

    def from_positives(self, problem: Problem, ranking: Tensor) -> Tensor:
        """Adds what `x` says to the graph's `ranking` for labels of one class, `[nodes, 1, 1]`.

        A sample of the other nodes stands in for negatives, as in Elkan and Noto (2008).
        """
        labels, count = problem.labels, len(problem.labels.nodes)
        positive = labels.is_labelled()[: labels.num_rows]
        keys = self._keys(problem)[: labels.num_rows].masked_fill(positive, torch.inf)
        nodes = keys.topk(min(constants.NEGATIVES + 4 * count, len(keys))).indices.sort().values
        rows = torch.stack([~positive, positive], 1)[nodes, None].to(labels.rows.dtype)
        sample = pose(problem.graph, labels._replace(nodes=nodes, rows=rows))
        found = self(sample)
        odds = found.held_out[: len(keys)].diff().double()
        # The features count as far as they lower the loss, which a few positives cannot show.
        both, alone = (
            -(each.held_out[nodes].log_softmax(2) * rows).sum()
            for each in (found, replace(self, views={})(sample))
        )
        gain = float(((1 - both / alone) / constants.TELLING_GAIN).nan_to_num_().clamp(0, 1))
        graph_share = 1 - gain * (1 - scarcity(count, constants.SCARCE_LABELS))
        odds = odds.lerp_((ranking.double() + constants.FAINT_RANKING).log_(), graph_share).exp_()
        return (odds / odds.mean()).to(ranking.dtype)


def _expected(
    experts: dict[str, Tensor], untested: Tensor, problem: Problem, walk: SparseMatrix,
    splits: Splits,
) -> Expected:  # fmt: skip
    """The hypotheses that suit the inputs which the `experts` have read."""
    hypotheses = [constants.GRAPH]
    if "prior" in experts or "smoothed features" in experts:
        first = constants.PRIOR if "prior" in experts else constants.BOTH
        hypotheses = [first, constants.GRAPH, constants.FEATURES]
    both = edges = torch.ones_like(splits.dispersion)
    if (own := experts.get("prior", experts.get("own features"))) is not None:
        both, edges = may_matter(own, walk, problem.labels.num_rows, splits)
    return Expected(hypotheses, untested, both, edges)


def _count_folds(problem: Problem) -> int:
    entries = problem.labels.num_nodes * problem.labels.rows[0].numel()
    return min(constants.FOLDS, max(constants.BUDGET // entries - 1, 2))


def _beliefs(logits: Tensor, offsets: Tensor, splits: Splits, walk: SparseMatrix | None) -> Tensor:
    """Sharpened probabilities that give each class about its share, with the seen labels held."""
    # The second round is scaled again, and twice would raise a tie's rounding error to full size.
    sharp = splits.scaled(logits - offsets, least=1e-4).mul_(constants.SHARPNESS)
    sharp += pull(sharp, softmax(splits.shares.log() + label_shift(logits, splits)), splits)
    if walk is not None:
        sharp += towards_clean_cut(sharp[:, 0], walk, splits)
    # Many labels are best passed on at their true odds, and soft labels on their own scale.
    return splits.hold(softmax(logits.lerp_(sharp, splits.dispersion * splits.scarcity)))
