"""Corrects another model's class probabilities along the graph."""

import torch
from torch import Tensor

from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.evidence import graph_evidence, overall_shares, smoothness, standardised
from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.reliability import reliability

# The weights of the logits' terms. The graph's is for two labels a class, and falls with more.
OWN, VOTES, HINTS, GRAPH = 0.5, 3.0, 3.0, 4.0
RELIABLE, RELIABLE_POWER = 64.0, 16
SHARPNESS, TEMPERATURE, KEPT = 2.5, 3.0, 0.5
STEPS, SMOOTHING = 8, 0.9
# Below this smoothness the edges say little about the classes, and the correction fades.
TELLING_EDGES = 0.1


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
    """`[nodes, tasks, classes]`. It may be the caller's own tensor: never write to it."""
    check_same_device("prior", prior.device, "y", labels.rows.device)
    if len(prior) != labels.num_nodes:
        raise ValueError(
            f"'prior' has {len(prior)} rows but 'y' has {labels.num_nodes}. Predict every node, "
            "the labelled ones too."
        )
    prior = prior.to(labels.rows.dtype)
    valid = ((prior >= 0) & (prior <= 1)).all()
    if not (valid if labels.multilabel else valid & ((prior.sum(1) - 1).abs() < 0.02).all()):
        needs = "lie between 0 and 1" if labels.multilabel else "form rows that sum to 1"
        raise ValueError(
            f"'prior' holds probabilities, so its values must {needs}. Apply "
            f"{'sigmoid' if labels.multilabel else 'softmax'} to logits, and remove any NaN."
        )
    return torch.stack([1 - prior, prior], dim=2) if labels.multilabel else prior[:, None]


def prior_logits(prior: Tensor, balanced: bool, problem: Problem, graph: Tensor) -> Tensor:
    """Logits from the prior and from `graph`, the probabilities of the graph alone."""
    labels, walk, shares = (
        problem.labels,
        random_walk(problem.graph.adjacency),
        overall_shares(problem, balanced),
    )
    # A model's confidence, and its leaning to classes with many labels, are not taken on trust.
    given = standardised((prior + 1e-4).log_())
    own = standardised(given - given.mean(0) * shares.randomness * (shares.target > 0))
    beliefs = softmax(shares.shifted(SHARPNESS * own))

    def smoothed(values: Tensor, known: Tensor) -> Tensor:
        result = sources = labels.hold(values.clone(), known)
        for _ in range(STEPS):
            result = (walk @ result).lerp_(sources, 1 - SMOOTHING)
        return result

    # Averaged beliefs are votes, and averaged logits also pool the hints of unsure nodes.
    known = labels.distributions()
    logits = smoothed(beliefs, known).add_(1e-3).log_().mul_(VOTES).add_(own, alpha=OWN)
    logits.add_(standardised(smoothed(own, standardised(known))), alpha=HINTS)
    logits.addcmul_(graph_evidence(graph, problem), 2 * GRAPH / shares.labels_a_class)
    # A model that is nearly always right outweighs all that, however unsure it is.
    weight = reliability(given, own, labels, walk).pow_(RELIABLE_POWER).mul_(RELIABLE)
    logits = shares.shifted(logits).addcmul_(given, weight)
    corrected = softmax(logits.div_(TEMPERATURE + weight / SHARPNESS))

    # A node keeps its prior as far as that is sure of it, and the edges bear the prior out.
    agreement = smoothness(beliefs, walk)
    kept = prior.square().sum(2, keepdim=True).mul_(KEPT * agreement)
    mixed = prior.lerp(corrected, (1 - kept).mul_((agreement / TELLING_EDGES).clamp_(max=1)))
    return mixed.clamp_(min=torch.finfo(mixed.dtype).tiny).log_()
