"""The unit of each word, in a bag whose rows may each have been scaled too."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import LARGEST_SINGLE_FACTOR, column_sums, in_dtype, wide_enough
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.measurements import compressed
from pyg_mer.embedding.passes import Passes
from pyg_mer.linalg.cg import Search
from pyg_mer.sparse import SparseMatrix, inverse_power

TOLERANCE = 1e-7  # on the logarithm of a unit, if the dtype allows it
MAX_PASSES = 10
LONGEST_STEP = 100
# Trust in an entry starts to fall where its logarithm is this far from what its row and its word
# suggest, and falls with this power of that distance.
WILD, STEEPNESS = 3.0, 6
ROW_ROUNDS = 2
# The units are fitted again, at most this often, while trust moves for this share of the entries.
REFITS, NEGLIGIBLE_SHARE = 3, 1e-3
# The length of a text says little. The part of a total that its number of words does not explain,
# as when one node spends more on each purchase, counts this many times more.
SURPLUS_WEIGHT = 3.0


class Logarithms:
    """`log |entry * weight|` in one graph, for the columns whose weight is not 0."""

    def __init__(self, x: SparseMatrix, weight: Tensor, *, robust: bool) -> None:
        """With `robust`, `weight` has taken out the units, so that wild entries stand out."""
        for dtype in wide_enough(x, weight).dtype, torch.float64:
            self.sizes = in_dtype(x, dtype).scaled(cols=weight.to(dtype))
            sizes = self.sizes.values.abs_()
            least, most = map(float, sizes.aminmax()) if len(sizes) else (1, 1)
            if most <= LARGEST_SINGLE_FACTOR:  # A placeholder may be the largest float32.
                break
        self.is_binary = least == most == 1  # Then all logarithms are 0, which saves much work.
        self.trust = self.present = self.sizes if self.is_binary else x.with_values(sizes.sign())
        self.is_tame = (
            not robust
            or most <= least * math.exp(WILD)
            or max(map(abs, self.deviations.aminmax())) <= WILD
        )
        for _ in range(0 if self.is_tame else ROW_ROUNDS):
            trust = (
                self.deviations.abs_().clamp_(min=WILD).div_(WILD).log_().mul_(-STEEPNESS).exp_()
            )
            self.trust = x.with_values(trust.mul_(self.present.values))
            del self.deviations, self.row_logs, self.share

    @cached_property
    def logs(self) -> Tensor:
        return (1 - self.present.values).add_(self.sizes.values).log_()

    @cached_property
    def share(self) -> Tensor:
        return inverse_power(self.trust.row_sums())

    @cached_property
    def row_logs(self) -> Tensor:
        return self._trusted(self.logs).row_sums()

    @cached_property
    def deviations(self) -> Tensor:
        """From the mean of each row."""
        return self.present.scaled(rows=-self.row_logs * self.share).values.add_(self.logs)

    def _trusted(self, values: Tensor) -> SparseMatrix:
        """For values that are 0 where there is no word."""
        is_whole = self.trust is self.present
        return self.trust.with_values(values if is_whole else values * self.trust.values)

    def summed(self, values: "Callable[[Logarithms], Tensor]") -> Tensor:
        """For each word, the sum of values that are 0 where the logarithm is, weighted by trust."""
        return self._zeros() if self.is_binary else column_sums(self._trusted(values(self)))

    def _zeros(self) -> Tensor:
        return self.sizes.values.new_zeros(self.sizes.shape[1], dtype=torch.float64)

    def tamed(self, values: Tensor) -> Tensor:
        """The larger a wild entry is, the more it counts like an ordinary one."""
        if self.is_tame:
            return values.to(self.sizes.dtype)
        return self.deviations.relu().mul_(self.trust.values - 1).exp_().mul_(values)

    def row_sizes(self) -> Tensor:
        """The logarithms of each row's total, number of words and mean entry, or NaN without words.

        The last is bounded, since a row of only wild entries cannot be tamed.
        """
        total = self.sizes.with_values(self.tamed(self.sizes.values)).row_sums().log_()
        count = total if self.is_binary else self.present.row_sums().log_()
        sizes = torch.stack([total, count, (total - count).clamp_(-WILD, WILD)])
        return sizes.masked_fill_(total.isneginf(), torch.nan)

    def total_column(self, trend: Tensor) -> Tensor:
        """A logarithm has no unit, so totals that hardly vary are not scaled up."""
        total, count, mean = self.row_sizes() - trend[:3, None]
        surplus = compressed(mean - trend[3] * count)
        return compressed(total).add_(surplus, alpha=SURPLUS_WEIGHT).nan_to_num_()

    @cached_property
    def by_word(self) -> SparseMatrix:
        return self.trust.t()

    def row_means(self, level: Tensor, less_logs: bool) -> Tensor:
        """For each word, the sum over its rows of their mean of `level`, or of `level - logs`."""
        if self.is_binary and not level.any():
            return self._zeros()
        sums = self.trust @ level.to(self.logs.dtype)
        sums = sums - self.row_logs if less_logs else sums
        return self.by_word @ (sums * self.share)


class WordUnits(NamedTuple):
    weight: Tensor  # one over each word's typical entry, or 0 where no unit can be known
    spread: Tensor  # the standard deviation of the logarithms of each word's entries
    trend: Tensor  # the means of `row_sizes`, and the slope of the last of them over the second

    @classmethod
    def measure(cls, graphs: Passes[InputGraph], frequency: Tensor) -> Self:
        """Fits `log |entry| = row's level + word's level` by reweighted least squares."""
        weight, trusted, width = (frequency > 0).double(), frequency, len(frequency)

        def logarithms(weight: Tensor, robust: bool) -> Passes[Logarithms]:
            return graphs.map(
                lambda graph: Logarithms(graph.nonzeros(frequency > 0), weight, robust=robust)
            )

        def summary(part: Logarithms) -> Tensor:
            total, count, mean = part.row_sizes().double()
            lost = torch.zeros_like(frequency)
            if not part.is_tame:
                lost = column_sums(part.trust.with_values(part.present.values - part.trust.values))
            counts = lost, part.summed(lambda each: each.deviations.square())
            moments = torch.stack(
                [~count.isnan(), total, count, mean, mean * count, count.square()]
            )
            return torch.cat([*counts, moments.nansum(1)])

        parts = logarithms(weight, robust=False)
        for _ in range(1 + REFITS):
            weight = weight * torch.exp(-_levels(parts, trusted))
            before, parts = trusted, logarithms(weight, robust=True)
            lost, squares, moments = parts.sum(summary, 2 * width + 6).split([width, width, 6])
            trusted = frequency - lost
            if (trusted - before).abs().sum() <= NEGLIGIBLE_SHARE * frequency.sum():
                break
        total, count, mean, product, square = moments[1:] / moments[0]
        # Rows of one length have no slope, and rounding must not give them one.
        slope = (product - mean * count) / (square - count.square()).clamp(min=1e-4)
        spread = (squares * inverse_power(trusted)).sqrt()
        return cls(weight, spread, torch.stack([total, count, mean, slope]))


def _levels(parts: Passes[Logarithms], trusted: Tensor) -> Tensor:
    """The level of each word, given the sum of the trust in its entries.

    The start, each word's own mean, takes out its unit exactly. The steps from there take out the
    scales of the rows.
    """
    share = inverse_power(trusted)

    def row_means(level: Tensor, less_logs: bool = False) -> Tensor:
        return parts.sum(
            partial(Logarithms.row_means, level=level, less_logs=less_logs), len(share)
        )

    level = parts.sum(lambda part: part.summed(lambda each: each.logs), len(share)) * share
    residual = row_means(level, less_logs=True)
    return level + _solve(lambda each: trusted * each - row_means(each), residual, share, parts)


def _solve(
    times: Callable[[Tensor], Tensor], residual: Tensor, scale: Tensor, graphs: Passes[Logarithms]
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
