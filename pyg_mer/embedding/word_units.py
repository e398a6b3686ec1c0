"""The unit of each word, in a bag whose rows may each have been scaled too."""

from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import as_sparse, column_sums, wide_enough
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.linalg.cg import Search
from pyg_mer.sparse import SparseMatrix, inverse_power

TOLERANCE = 1e-7  # on the logarithm of a unit, if the dtype allows it
MAX_PASSES = 10
LONGEST_STEP = 100


class Logarithms:
    """`log |entry * weight|` in one graph, for the columns whose weight is not 0."""

    def __init__(self, graph: InputGraph, weight: Tensor) -> None:
        x = as_sparse(wide_enough(graph.x, weight))
        sizes = x.scaled(cols=weight.to(x.dtype)).values.abs_()
        self.present = x.with_values(sizes.sign())
        self.logs = x.with_values(sizes.add_(1 - self.present.values).log_())
        self.share = inverse_power(self.present.row_sums())

    @cached_property
    def by_word(self) -> SparseMatrix:
        return self.present.t()

    def squared_deviations(self) -> Tensor:
        """From the mean of each row, summed for each word."""
        means = self.present.scaled(rows=self.logs.row_sums() * self.share)
        return column_sums(means.with_values(means.values.sub_(self.logs.values).square_()))

    def row_means(self, level: Tensor, less_logs: bool) -> Tensor:
        """For each word, the sum over its rows of their mean of `level`, or of `level - logs`."""
        sums = self.present @ level.to(self.logs.dtype)
        sums = sums - self.logs.row_sums() if less_logs else sums
        return self.by_word @ (sums * self.share)


def word_weights(graphs: Passes[InputGraph], frequency: Tensor) -> Tensor:
    """One over each word's typical entry, or 0 where `frequency` is 0 and no unit can be known.

    It fits `log |entry| = row's level + word's level` by least squares. The start, each word's own
    mean, takes out its unit exactly. The steps from there take out the scales of the rows.
    """
    is_word, share = frequency > 0, inverse_power(frequency)
    if not is_word.any():
        return share
    parts = graphs.map(lambda graph: Logarithms(graph, is_word))

    def row_means(level: Tensor, less_logs: bool = False) -> Tensor:
        return parts.sum(
            partial(Logarithms.row_means, level=level, less_logs=less_logs), len(share)
        )

    level = parts.sum(lambda part: column_sums(part.logs), len(share)) * share
    residual = row_means(level, less_logs=True)
    level += _solve(lambda each: frequency * each - row_means(each), residual, share, graphs)
    return torch.exp(-level) * is_word


def _solve(
    times: Callable[[Tensor], Tensor], residual: Tensor, scale: Tensor, graphs: Passes[InputGraph]
) -> Tensor:
    """Conjugate gradients with a diagonal preconditioner, where every product is a pass."""
    root = scale.sqrt()
    search = Search.start(residual * root)
    tolerance = max(TOLERANCE, 100 * torch.finfo(graphs.dtype).eps)
    for _ in range(MAX_PASSES):
        if graphs.agree((search.residual * root).abs().max()) < tolerance:
            break
        image = times(search.direction * root) * root
        # A level common to all words is free, and rounding must not send the steps after it.
        if not 0 < graphs.agree(search.state[0] / (search.direction @ image)) < LONGEST_STEP:
            break
        search.step(image)
    return search.solution * root
