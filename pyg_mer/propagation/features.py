"""Combines node features with the graph's probabilities, by ridge regressions in closed form."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.embedding.described import describe
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.linalg.dense import inner_products
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.contrast import ABSENT
from pyg_mer.propagation.evidence import graph_evidence, overall_shares, smoothness, standardised
from pyg_mer.propagation.problem import Problem
from pyg_mer.sparse import inverse_power

# The weights of the logits' terms. The graph's are for two labels a class, and fall with more.
FEATURES, FIRST_GRAPH, GRAPH = 3.0, 1.5, 0.4
ROUNDS = 2
# Ridge penalties, for rows of mean square 1. That of the fit to all nodes counts for each node.
LABEL_PENALTY, NODE_PENALTY = 1.0, 0.01
FULL_SKILL = 0.65
TEMPERATURE = 0.4


def embed(x: object, problem: Problem) -> Tensor:
    """The embedding, centred, with rows of mean square 1 and a column of ones for the intercept."""
    graph, labels, _ = problem
    unit = graph.mean_edge_weight().expand_as(graph.degree).flatten()
    adjacency = graph.adjacency.scaled(rows=unit.reciprocal())
    embedding = describe(x, adjacency).embedding
    embedding = pad(embedding.to(labels.rows.dtype), (0, 1))
    embedding -= embedding.mean(0)
    embedding *= inverse_power(embedding.norm(dim=1).square().mean(), 0.5)
    embedding[:, -1] = 1
    return embedding


class Ridge:
    """Regression on fixed rows, for any targets `[rows, tasks, classes]`."""

    def __init__(self, rows: Tensor, penalty: float) -> None:
        gram = inner_products(rows, rows)
        gram.diagonal().add_(penalty)
        self.rows, self.factor = rows, torch.linalg.cholesky(gram)

    def coefficients(self, targets: Tensor) -> Tensor:
        moments = (self.rows.T @ targets.flatten(1)).double()
        return torch.cholesky_solve(moments, self.factor).to(targets.dtype)

    def skill(self, targets: Tensor) -> Tensor:
        """For each task, how the targets correlate with what the other rows predict of them."""
        solved = torch.linalg.solve_triangular(self.factor, self.rows.T.double(), upper=False)
        leverage = solved.square_().sum(0).to(targets.dtype)[:, None, None]
        missed = targets - (self.rows @ self.coefficients(targets)).view_as(targets)
        predicted = targets - missed / (1 - leverage)
        first, second = (standardised(each - each.mean(0)) for each in (predicted, targets))
        return (first * second).mean((0, 2), keepdim=True).clamp_(min=0)


def feature_logits(embedding: Tensor, balanced: bool, problem: Problem, graph: Tensor) -> Tensor:
    """Logits from the embedding and from `graph`, the probabilities of the graph alone."""
    labels, walk, shares = (
        problem.labels,
        random_walk(problem.graph.adjacency),
        overall_shares(problem, balanced),
    )
    # Halfway between counting each label and each class the same.
    targets = labels.rows * inverse_power(labels.rows.sum(0), 0.5)
    known = embedding[labels.nodes]
    on_labels, on_nodes = Ridge(known, LABEL_PENALTY), Ridge(embedding, NODE_PENALTY * len(graph))

    def scores(coefficients: Tensor) -> Tensor:
        return standardised((embedding @ coefficients).view_as(graph))

    first = scores(on_labels.coefficients(targets))
    # Features that know the classes predict withheld labels. With too few labels to show that,
    # they still vary as smoothly along the edges as the graph's own answer.
    ratio = (smoothness(softmax(2 * first), walk) / smoothness(graph, walk)).nan_to_num_(1)
    trust = torch.maximum(on_labels.skill(targets) / FULL_SKILL, ratio).clamp_(max=1) ** 3
    evidence = graph_evidence(graph, problem)

    def combined(features: Tensor, graph_weight: float) -> Tensor:
        weight = (2 * graph_weight / shares.labels_a_class).mul_(trust).add_(1 - trust)
        return shares.shifted(features.mul_(trust).addcmul_(evidence, weight))

    logits = combined(first.mul_(FEATURES), FIRST_GRAPH)
    for _ in range(ROUNDS):
        beliefs = labels.hold(softmax(logits), labels.distributions())
        # All nodes teach what the classes look like, and the labels then correct that.
        taught = beliefs * inverse_power(beliefs.sum(0), 0.5)
        taught *= (targets.mean((0, 2)) / taught.mean((0, 2)))[:, None]
        coefficients = on_nodes.coefficients(taught)
        coefficients += on_labels.coefficients(targets - (known @ coefficients).view_as(targets))
        logits = combined(scores(coefficients).mul_(FEATURES), GRAPH)
    return logits.mul_(1 - (1 - TEMPERATURE) * trust).masked_fill_(shares.target == 0, ABSENT)
