"""What features and another model's probabilities share, as evidence beside the graph's."""

import torch
from torch import Tensor

from pyg_mer.propagation.parts import Parts
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.shares import Shares
from pyg_mer.sparse import SparseMatrix, inverse_power

# Constant beliefs still differ from their mean by rounding, which is perfectly smooth.
LEAST_VARIANCE = 1e-9


def overall_shares(problem: Problem, balanced: bool) -> Shares:
    """For the whole graph, as such evidence also reaches components that have no label."""
    whole = Parts(1, torch.zeros_like(problem.graph.components.index))
    return Shares.from_counts(whole, problem.counts.sum(0, keepdim=True), balanced)


def graph_evidence(probabilities: Tensor, problem: Problem) -> Tensor:
    """Logits that cannot rule a class out, and are neutral on one with no label in a component."""
    has_label = problem.graph.components.spread(problem.counts > 0)
    return probabilities.where(has_label, 1 / probabilities.size(2)).add_(0.01).log_()


def standardised(scores: Tensor) -> Tensor:
    """Centred rows, with a root mean square of 1 in each task."""
    scores = scores - scores.mean(2, keepdim=True)
    return scores.mul_(inverse_power(scores.square().mean((0, 2), keepdim=True), 0.5))


def smoothness(beliefs: Tensor, walk: SparseMatrix) -> Tensor:
    """For each task, how well beliefs correlate between neighbours, from 0 to 1."""
    varying = beliefs - beliefs.mean(0)
    shared = (walk @ varying).mul_(varying).sum((0, 2), keepdim=True)
    total = varying.square_().sum((0, 2), keepdim=True).clamp_(min=LEAST_VARIANCE * len(beliefs))
    return (shared / total).clamp_(0, 1)
