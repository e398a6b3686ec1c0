"""The scale of each measured column, such that neither a few wild values nor a tail decide it."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import dense_columns, row_blocks, wide_enough
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.quantiles import Columns
from pyg_mer.sparse import inverse_power

# A column's reach is this quantile of the distances from its median, among those that are not 0.
REACH_SHARE = 0.8
# Its scale is its reach, up to this many times this lower quantile, and beyond that falls back to
# the latter. A rare flag has so few such distances that a handful of wild values is its reach.
MOST_SPREAD, NEAR_SHARE = 10.0, 0.25
# Beyond this many reaches from the median, or this many scales, all values count alike.
FARTHEST, MOST_SCALES = 100.0, 1e6


def compressed(distances: Tensor, limit: Tensor | float = FARTHEST) -> Tensor:
    """`asinh`, which is linear near 0 and logarithmic far from it. Torch's own is far slower."""
    sizes = distances.abs().clamp_max_(limit)
    return sizes.square().add_(1).sqrt_().add_(sizes).log_().copysign_(distances)


def from_median(values: Tensor, median: Tensor, inverse_scale: Tensor, limit: Tensor) -> Tensor:
    return compressed((values - median).mul_(inverse_scale), limit)


class Scales(NamedTuple):
    """For each column. A column that is not measured, or is constant, has zeros."""

    median: Tensor
    inverse_scale: Tensor
    limit: Tensor  # the largest distance that counts, in scales
    mean: Tensor  # of the compressed values
    deviation: Tensor

    @classmethod
    def measure(cls, graphs: Passes[InputGraph], chosen: Tensor, known: Tensor, nodes: int) -> Self:
        """`known` counts the values of each column that are not NaN."""
        places = chosen.nonzero()[:, 0]
        if len(places) == 0:
            return cls(*(torch.zeros_like(known) for _ in cls._fields))
        parts, width = graphs.map(lambda graph: dense_columns(graph.x, places)), len(places)
        columns = Columns(parts, nodes, width)
        median = columns.quantiles([0.5])[0].nan_to_num_()
        # A constant column may still vary by the rounding of its entries.
        dtype = graphs.dtype if graphs.schema is None else torch.float64
        rounding = median.abs() * max(torch.finfo(dtype).eps / 2, 1e-15)

        def distances(block: Tensor, which: slice) -> Tensor:
            centre, least = (each[which, None].to(block.dtype) for each in (median, rounding))
            sizes = (block - centre).abs_()
            return sizes.masked_fill_(sizes <= least, torch.nan)

        near, reach = columns.quantiles([NEAR_SHARE, REACH_SHARE], distances).nan_to_num_()
        falling = near * (MOST_SPREAD**2 * near * inverse_power(reach)).clamp_(min=1)
        inverse_scale = inverse_power(reach.minimum(falling))
        limit = (reach * inverse_scale * FARTHEST).clamp_(max=MOST_SCALES)

        def moments(x: Tensor) -> Tensor:
            x, total = wide_enough(x, inverse_scale), median.new_zeros(2, width)
            by_column = [each.to(x.dtype) for each in (median, inverse_scale, limit)]
            for rows in row_blocks(x):
                values = from_median(rows, *by_column).nan_to_num_()
                total[0] += values.sum(0)
                total[1] += values.square_().sum(0)
            return total

        mean, square = parts.sum(moments, 2, width) / known[chosen].clamp(min=1)
        found = median, inverse_scale, limit, mean, (square - mean.square()).relu().sqrt()
        return cls(*(torch.zeros_like(known).masked_scatter_(chosen, each) for each in found))
