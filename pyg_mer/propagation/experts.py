"""The experts: cheap base classifiers, each of which scores every node in every split."""

from typing import Literal

import torch
from torch import Tensor

from pyg_mer.graph.smoothing import random_walk
from pyg_mer.linalg.cg import Search
from pyg_mer.linalg.dense import full_product, inner_products
from pyg_mer.linalg.systems import one_by_one
from pyg_mer.propagation import constants
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.coverage import untested_nodes
from pyg_mer.propagation.fixed import Support
from pyg_mer.propagation.potential import LEAST_DECAY, solve_potential
from pyg_mer.propagation.problem import Problem, pose
from pyg_mer.propagation.solver import Convergence, LaplacianSystem, Stopping
from pyg_mer.propagation.splits import Splits, contrast
from pyg_mer.sparse import Features, SparseMatrix, inverse_power


def diffusion(
    problem: Problem, splits: Splits, gamma: float | None, decay: float | Literal["auto"],
    stopping: Stopping,
) -> tuple[dict[str, Tensor], Tensor, float, Convergence]:  # fmt: skip
    """Solves the published system for all splits, and reads its solution in two ways.

    It also returns the `untested_nodes`, and the least decay.
    """
    labels = problem.labels._replace(rows=splits.known.flatten(1, 2), multilabel=False)
    # Classes are told apart long before the scores have all their digits.
    stopping = stopping._replace(tol=stopping.tol**0.5)
    potential = solve_potential(pose(problem.graph, labels), decay, stopping)
    graph, _, counts = potential.problem
    # Every class sends the same total mass, and a node's even share of that is 1.
    spread, weight = graph.components.spread, splits.size * inverse_power(counts.sum(0))
    fading = potential.decay.clamp(min=LEAST_DECAY).to(weight.dtype)
    lift = torch.addcmul(spread(potential.bias * weight), potential.values, spread(fading * weight))
    arrived = (lift * inverse_power(weight)).view(-1, *splits.counts.shape)[:, :, 0].sum(2)
    towards = contrast(lift if gamma is None else spread(potential.bias) + gamma * potential.values)
    # Scores span orders of magnitude, so rows get about the same length unless they are faint.
    size = towards.clamp_(-1e6, 1e6).norm(dim=2, keepdim=True)
    towards /= size.hypot(size.sqrt().mean(0).square_().clamp_(min=1e-4))
    # One link to a label proves little, so what a node gets above its share counts by its links.
    lift.sub_(1).mul_(Support(graph).of_nodes).add_(1)
    density = contrast(lift.relu_().add_(constants.FAINT_DENSITY).log_())
    towards, density = (splits.scaled(s.view(-1, *splits.counts.shape)) for s in (towards, density))
    found = {"nearby labels": towards, "label density": density}
    linked = problem.reached() & (graph.adjacency.row_sums() > 0)
    untested = untested_nodes(arrived, linked, splits)
    return found, untested, float(potential.decay.min()), potential.convergence


def votes(walk: SparseMatrix, splits: Splits) -> Tensor:
    """Each class's part of a node's edge weight that leads to a label.

    It is not scaled, as it is 0 at most nodes while labels are few.
    """
    empty = splits.known.new_zeros(splits.size, *splits.counts.shape)
    return walk @ splits.hold(empty, contrast(splits.known))


def interpolation(problem: Problem, splits: Splits, stopping: Stopping) -> Tensor:
    """Soft labels as a harmonic function. A weight of 1 in their own unit reproduces it."""
    graph, mean = problem.graph, splits.mean(splits.truth[:, None])
    found = splits.hold(
        mean.new_zeros(splits.size, *mean.shape), splits.centred(splits.truth[:, None])
    )
    for split, seen in enumerate(splits.seen.flatten(1).T):
        degree = graph.degree.flatten().index_copy(
            0, splits.nodes, graph.degree.flatten()[splits.nodes] * (seen < 0.5)
        )
        sources = graph.adjacency @ found[:, split].contiguous()
        found[:, split] += (
            LaplacianSystem(graph, degree * (1 + LEAST_DECAY))
            .solve(sources, stopping._replace(tol=stopping.tol**0.5))
            .values
        )
    logs = found.add_(mean).clamp_(min=1e-4).log_() - splits.shares[0].log()
    return contrast(logs) / splits.dispersion.sqrt()


def ridge(view: Features, splits: Splits, tol: float) -> Tensor:
    """Regression on the labels with a penalty of 1, for all splits at once."""
    rows = view.index_select(0, splits.nodes)
    columns = rows.t().contiguous() if isinstance(rows, Tensor) else rows.t()
    # The root is halfway between counting each label and each class the same.
    targets = contrast(splits.centred(splits.truth[:, None]) * splits.shares.rsqrt())
    count = len(targets)
    if count <= min(constants.MANY_LABELS, constants.BUDGET // max(view.shape[1], 1)):
        identity = torch.eye(count, dtype=targets.dtype, device=targets.device)
        kernel = splits.centred(_times(rows, _times(columns, identity[:, None, None])))
        system = kernel[:, :, 0].transpose(0, 1) + identity  # The dual form is small.
        dual = one_by_one(torch.linalg.solve, system, targets.flatten(2).transpose(0, 1))
        found = _times(columns, dual.transpose(0, 1).reshape(targets.shape))
    else:
        search = Search.start(_times(columns, targets))
        goal = tol * float(search.state[0])
        for _ in range(constants.STEPS):
            image = _times(columns, splits.centred(_times(rows, search.direction)))
            search.step(image.add_(search.direction), goal)
            if search.state[0] <= goal:
                break
        found = search.solution
    scores = _times(view, found)
    return splits.scaled(scores.sub_(splits.mean(scores[splits.nodes])))


def spread_errors(logits: Tensor, walk: SparseMatrix, splits: Splits) -> Tensor:
    """The errors at the seen labels, averaged over a few hops, as in Correct and Smooth."""
    known = (splits.truth[:, None] - softmax(logits[splits.nodes])) * splits.seen
    errors = known.new_zeros(splits.size, *splits.counts.shape)
    for _ in range(constants.HOPS):
        errors = walk @ splits.hold(errors, known)
    return errors


def from_beliefs(
    beliefs: Tensor, walk: SparseMatrix, directions: dict[str, SparseMatrix],
    embedding: Features | None, splits: Splits,
) -> dict[str, Tensor]:  # fmt: skip
    """The second round's experts. They read, and overwrite, the first round's probabilities."""
    near = walk @ beliefs.sub_(beliefs.mean(0))
    found = {"neighbours": near, "neighbours' neighbours": walk @ near}
    wider, known = found["neighbours' neighbours"].clone(), beliefs[splits.nodes] * splits.seen
    for _ in range(2, constants.HOPS // 2):
        wider = walk @ splits.hold(wider, known)
    found["wider neighbourhood"] = wider
    found |= {name: random_walk(matrix) @ beliefs for name, matrix in directions.items()}
    if isinstance(embedding, Tensor):
        # Regression on the beliefs of all nodes finds the classes' directions from few labels.
        gram = inner_products(embedding, embedding)
        gram.diagonal().add_(constants.NODE_PENALTY * len(embedding))
        moments = inner_products(embedding, beliefs.flatten(1))
        weights = torch.cholesky_solve(moments, torch.linalg.cholesky(gram))
        found["self-trained features"] = full_product(embedding, weights).view_as(beliefs)
    return {name: splits.scaled(scores) for name, scores in found.items()}


def _times(matrix: Features, scores: Tensor) -> Tensor:
    if isinstance(matrix, Tensor):
        return full_product(matrix, scores.flatten(1)).unflatten(1, scores.shape[1:])
    return matrix @ scores
