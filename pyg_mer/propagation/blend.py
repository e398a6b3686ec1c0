"""The default: experts score every node, and their out-of-fold scores decide what each weighs."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pyg_mer.graph.smoothing import random_walk
from pyg_mer.limits import check_fits_memory
from pyg_mer.progress import progress_bar
from pyg_mer.propagation import constants
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.experts import diffusion, from_beliefs, ridge, spread_errors
from pyg_mer.propagation.prior import Hints
from pyg_mer.propagation.problem import Problem, pose
from pyg_mer.propagation.shares import label_shift, pull, towards_clean_cut
from pyg_mer.propagation.solver import Convergence, Stopping
from pyg_mer.propagation.splits import Splits, node_keys
from pyg_mer.propagation.views import make_views
from pyg_mer.propagation.weights import cross_fitted, fit_weights
from pyg_mer.sparse import SparseMatrix


class Blended(NamedTuple):
    logits: Tensor  # [nodes, tasks, classes], from all labels
    held_out: Tensor  # [labels, tasks, classes], each from the other folds' labels
    weights: dict[str, Any]  # of each source: a number, or a list with one for each task
    decay: float
    convergence: Convergence


@dataclass(frozen=True)
class Blend:
    """The settings of the blend, which runs when called."""

    decay: float | Literal["auto"]
    stopping: Stopping
    progress: bool | None
    gamma: float | None = None
    balanced: bool = False
    cross_fit: bool = False  # whether `held_out` is reported, and so worth weights of its own

    def __call__(self, problem: Problem, x: object = None, prior: Tensor | None = None) -> Blended:
        labels, keys = problem.labels, node_keys(problem)
        entries = labels.num_nodes * labels.rows[0].numel()
        folds = min(constants.FOLDS, max(constants.BUDGET // entries - 1, 2))
        check_fits_memory(
            12 * (folds + 1) * entries * labels.rows.itemsize,  # About a dozen scores are held.
            keys.device,
            f"'y' has {labels.rows[0].numel()} classes or tags for {labels.num_nodes} nodes",
            "Predict fewer at a time, or pass a fixed 'gamma' and no 'x' or 'prior'.",
        )
        splits, walk = Splits(labels, keys, folds), random_walk(problem.graph.adjacency)
        hints = None if prior is None else Hints.of(prior, walk, splits)
        expected = dict(constants.WITHOUT_X) if x is None else _expected_with_x(problem, splits)
        tol = self.stopping.tol
        with progress_bar("Label propagation", self.progress, " steps", total=4) as bar:
            views = make_views(problem, x, keys, self.progress)
            bar.update()
            experts, decay, convergence = diffusion(
                problem, splits, self.gamma, self.decay, self.stopping
            )
            bar.update()
            embedding = views.get("smoothed features")
            experts |= {name: ridge(views.pop(name), splits, tol) for name in list(views)}
            bar.update()
            memorised = hints is not None and hints.is_memorised(
                fit_weights(experts, expected, splits).logits(experts), splits
            )
            if hints is not None and not memorised:
                experts |= hints.experts(splits)
                expected |= constants.WITH_PRIOR
            # Until it is self-trained, the embedding stands in for that source too.
            both = expected.get("self-trained features", 0) + expected.get("smoothed features", 0)
            first = fit_weights(experts, expected | {"smoothed features": both}, splits)
            logits = first.logits(experts)
            if splits.dispersion.min() < 0.999:  # A wrong class id says too little to pass on.
                experts["neighbours' errors"] = spread_errors(logits, walk, splits)
            graph_alone = x is None and prior is None
            beliefs = _beliefs(logits, first.offsets, splits, walk if graph_alone else None)
            experts |= from_beliefs(beliefs, walk, problem.graph.directions, embedding, splits)
            weights = fit_weights(experts, expected, splits)
            logits = weights.logits(experts)
            bar.update()
        held_out, shift = splits.held_out(logits), label_shift(logits, splits)
        logits, shares = logits[:, 0] + shift, softmax(splits.shares[0].log() + shift)
        if hints is not None and memorised:
            logits = hints.pooled(logits, held_out, shares, splits)
        else:
            logits += pull(logits, shares, splits)
        if self.cross_fit:
            held_out = cross_fitted(experts, expected, splits)
        # Labels of one class cannot judge a prior, so nothing that is fitted to them counts.
        one_class = ((splits.counts[0] > 0).sum(1, keepdim=True) == 1) & (hints is not None)
        usual = splits.shares[0]
        if hints is not None and one_class.any():
            smoothed = hints.smoothed(walk)
            logits = smoothed.where(one_class, logits)
            held_out = smoothed[labels.nodes].where(one_class, held_out)
            sizes = softmax(smoothed[: labels.num_rows]).mean(0)
            shares, usual = sizes.where(one_class, shares), sizes.where(one_class, usual)
        if self.balanced:
            held_out, logits = held_out - usual.log(), logits - shares.log()
        named = {
            name: (w * ~one_class).squeeze().tolist() for name, w in weights.of_experts.items()
        }
        return Blended(logits, held_out, named, decay, convergence)

    def from_positives(self, problem: Problem, x: object) -> Tensor:
        """`[nodes, 1, 1]`: each node's odds of being labelled, over their mean. There is one class.

        All other nodes stand in for negatives, as in Elkan and Noto (2008), so every node's odds
        are out of fold.
        """
        labels = problem.labels
        positive = labels.is_labelled()[: labels.num_rows, None].to(labels.rows.dtype)
        nodes = torch.arange(labels.num_rows, device=positive.device)
        everyone = labels._replace(nodes=nodes, rows=torch.stack([1 - positive, positive], 2))
        # Weights of each fold's own would rank the folds on different scales.
        odds = (
            replace(self, cross_fit=False)(pose(problem.graph, everyone), x)
            .held_out.diff()
            .double()
            .exp()
        )
        return (odds / odds.mean()).to(positive.dtype)


def _expected_with_x(problem: Problem, splits: Splits) -> dict[str, float]:
    """What each source is expected to weigh, given how many labels there are and where."""
    # A label alone in its component cannot vouch for the edges, so they keep their full weight.
    components = problem.graph.components
    part = components.index[problem.labels.nodes]
    alone = (part.bincount()[part] == 1) & (components.sizes[part] > 1)
    share = float(alone.float().mean())
    expected = constants.WITH_X | {
        name: share * weight + (1 - share) * constants.WITH_X.get(name, 0)
        for name, weight in constants.WITHOUT_X.items()
    }
    moved = constants.OWN_FEATURES_GAIN * (1 - _scarcity(splits))
    expected["own features"] += moved
    expected["self-trained features"] -= moved
    return expected


def _scarcity(splits: Splits) -> float:
    """1 for a few labels, and 0 for very many."""
    return 1 / (1 + (splits.total / constants.MANY_LABELS) ** 2)


def _beliefs(logits: Tensor, offsets: Tensor, splits: Splits, walk: SparseMatrix | None) -> Tensor:
    """Sharpened probabilities that give each class about its share, with the seen labels held."""
    sharp = splits.scaled(logits - offsets).mul_(constants.SHARPNESS)
    sharp += pull(sharp, softmax(splits.shares.log() + label_shift(logits, splits)), splits)
    if walk is not None:
        sharp += towards_clean_cut(sharp[:, 0], walk, splits)
    # Many labels are best passed on at their true odds, and soft labels on their own scale.
    return splits.hold(softmax(logits.lerp_(sharp, splits.dispersion * _scarcity(splits))))
