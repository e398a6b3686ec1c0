"""The descriptions of the nodes that the experts regress on. None of them reads a label."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.embedding.described import describe
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.linalg.dense import full_product
from pyg_mer.propagation import constants
from pyg_mer.propagation.problem import Problem
from pyg_mer.propagation.splits import with_features
from pyg_mer.sparse import Features, SparseMatrix, inverse_power

Views = dict[str, Features]


def make_views(problem: Problem, x: object, keys: Tensor, progress: bool | None) -> Views:
    """Each has a row for every node, and rows of mean square 1. `keys` picks the landmarks."""
    graph, views, columns = problem.graph, {}, []
    adjacency, walk = graph.in_mean_weights(), random_walk(graph.adjacency)
    for name, matrix in {"neighbours": adjacency, **graph.directions}.items():
        degree = matrix.row_sums()[:, None].log1p_()
        columns += [unit(degree), unit(walk @ degree)]
        # As in TF-IDF, a link to a node that everybody links to says little.
        popularity = (matrix if matrix is adjacency else matrix.t()).row_sums()
        rows = random_walk(matrix).scaled(cols=(len(keys) / popularity.clamp_(min=1)).log1p_())
        squares = rows.with_values(rows.values.square()).row_sums()
        views[f"shared {name}"] = rows.scaled(rows=inverse_power(squares, 0.5))
    degrees = torch.cat(columns, 1)
    found = {} if x is None else _feature_views(x, problem, adjacency, degrees, keys, progress)
    return {**views, "degrees": _kernel_map(degrees, keys, constants.PROFILE_WIDTH), **found}


def _feature_views(
    x: object, problem: Problem, adjacency: SparseMatrix, degrees: Tensor, keys: Tensor,
    progress: bool | None,
) -> Views:  # fmt: skip
    size, rows, walk = len(keys), problem.labels.num_rows, random_walk(adjacency)
    width = min(constants.WIDTH, max(4 * constants.BUDGET // size, constants.WIDTH // 4))
    # One side of a two-sided graph has no links of its own, and the other side has no features.
    linked = adjacency if rows == size else _resized(adjacency, 0, (rows, rows))
    embedding, features = describe(x, linked, width, progress)
    embedding = unit(embedding.to(walk.dtype))
    if rows < size:
        embedding = pad(embedding, (0, 0, 0, size - rows))
        embedding = unit(walk.multiply(embedding, add=embedding))
        # Each further hop doubles what neighbours share, and a node without any must keep up.
        kept = 1 + (walk.row_sums()[:, None] == 0)
        for _ in range(1, constants.HOPS):
            embedding = unit(walk.multiply(embedding, add=embedding * kept))
    if features is None:
        return {"smoothed features": embedding}
    views: Views = {"smoothed features": embedding}
    own = embedding[:, : min(constants.PROFILE_WIDTH, features.shape[1])].clone()
    if isinstance(features, Tensor):
        features = pad(unit(features.to(walk.dtype, copy=True)), (0, 0, 0, size - rows))
        # Standardising drowns the few columns that matter, but the edges show which those are.
        near = walk @ features
        agreement = (near * features).sum(0) * inverse_power(features.square().sum(0))
        views["features that neighbours share"] = unit(near.add_(features).mul_(agreement))
    else:
        values = features.values.to(walk.dtype)
        features = features.with_values(values * inverse_power(values.square().sum() / rows, 0.5))
        features = _resized(features, len(values), (size, features.shape[1]))
    views["own features"] = features
    near, root = walk @ unit(own), adjacency.row_sums().sqrt_()[:, None]
    # A mean over d neighbours varies as 1 / sqrt(d), so that hubs would all look alike.
    profile = torch.cat([own, unit(near * root), unit((walk @ near).mul_(root)), degrees / 2], 1)
    return views | {
        "non-linear features": _kernel_map(profile, with_features(keys, embedding), width // 2)
    }


def _resized(matrix: SparseMatrix, entries: int, shape: tuple[int, int]) -> SparseMatrix:
    """The first `entries` of a matrix, in another shape."""
    parts = matrix.pattern.row, matrix.pattern.col, matrix.values
    row, col, values = (each[:entries] for each in parts)
    return SparseMatrix.from_entries(row, col, values, shape)


def _kernel_map(rows: Tensor, keys: Tensor, count: int) -> Tensor:
    """Nystrom's features for the kernel `exp(-distance)`, from `count` nodes. It scales `rows`."""
    landmarks = unit(rows)[keys.topk(min(count, len(keys))).indices]
    gram = torch.cdist(landmarks.double(), landmarks.double()).neg_().exp_()
    gram.diagonal().add_(1e-2)  # Landmarks may coincide.
    # The root of a rounding error is not small, so tiny distances are levelled off.
    squares = full_product(rows, -2 * landmarks.T).add_(landmarks.square().sum(1) + 1e-3)
    kernel = squares.add_(rows.square().sum(1, keepdim=True)).relu_().sqrt_().neg_().exp_()
    return unit(full_product(kernel, torch.linalg.cholesky(gram).inverse().T))


def unit(rows: Tensor) -> Tensor:
    """Centres the columns and scales the rows to a mean square of 1, in place."""
    mean = rows.mean(0)
    size = rows.sub_(mean).norm(dim=1).square().mean()
    # What is the same for all nodes leaves rounding error, which must not be scaled up.
    return rows.mul_(size.rsqrt().where(size > 1e-9 * mean.square().sum(), 0))
