"""Corrects another model's class probabilities along the graph."""

import torch
from torch import Tensor

from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.propagation.evidence import graph_evidence, overall_shares, smoothness, standardised
from pyg_mer.propagation.labels import Labels
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.shares import softmax

# The weights of the logits' terms. The graph's is for two labels a class, and falls with more.
OWN, SMOOTHED, GRAPH = 1.5, 3.0, 2.0
STEPS, MOST_SMOOTHING = 8, 0.9
# Below this smoothness the edges say little about the classes, and the prior is left as it is.
TELLING_EDGES = 0.1


def count_classes(prior: Tensor, num_classes: int | None) -> int:
    check_is_tensor("prior", prior)
    if prior.dim() != 2 or num_classes not in (None, prior.size(1)):
        raise ValueError(
            f"'prior' must have shape [num_nodes, {num_classes or 'num_classes'}], but has "
            f"{list(prior.shape)}. Give every node a probability for each class."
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
    prior = prior.to_dense().to(labels.rows.dtype)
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
    labels, walk, shares = problem.labels, problem.graph.walk(), overall_shares(problem, balanced)
    # A model's confidence, and its leaning to classes with many labels, are not taken on trust.
    own = standardised((prior + 1e-4).log_())
    own -= own.mean(0) * shares.randomness * (shares.target > 0)
    beliefs = softmax(shares.shifted(standardised(own).mul_(OWN)))

    # Averaging helps neither if neighbours are unrelated, nor if they agree already.
    agreement = smoothness(beliefs, walk)
    gain = (4 * agreement * (1 - agreement)).sqrt_()
    smoothed = labels.hold(beliefs, labels.distributions())
    for _ in range(STEPS):
        smoothed = (walk @ smoothed).lerp_(beliefs, 1 - MOST_SMOOTHING * gain)
    logits = (smoothed + 1e-3).log_().mul_(SMOOTHED)
    logits.addcmul_(graph_evidence(graph, problem), 2 * GRAPH * gain / shares.labels_a_class)
    corrected = softmax(shares.shifted(logits).div_(SMOOTHED / 2))
    # A node keeps its prior as far as that is sure of it, and the edges bear the prior out.
    kept = prior.square().sum(2, keepdim=True).mul_(agreement)
    mixed = prior.lerp(corrected, (1 - kept).mul_((agreement / TELLING_EDGES).clamp_(max=1)))
    return mixed.clamp_(min=torch.finfo(mixed.dtype).tiny).log_()
