"""Exact quantiles of columns whose rows are spread over the graphs of a fit."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_mer.embedding.passes import Passes
from pyg_mer.kernels import Primitive

# This many entries are sorted at once. A stream that has no more is gathered and sorted too.
SORTED_ENTRIES = 2**24
# The size of the histograms of all columns together, and the most bits that one pass settles.
COUNTERS, MOST_BITS = 2**22, 13
TRANSPOSED_ROWS = 2**10

# Maps a block of shape [columns, rows], and which columns it holds, to the values to be ranked.
Ranked = Callable[[Tensor, slice], Tensor]


class Columns:
    """Dense columns, in which NaN is no value. They are sorted if they fit, and else counted."""

    def __init__(self, parts: Passes[Tensor], num_rows: int, width: int) -> None:
        self.parts, self.width = parts, width
        self.held = None
        self.kept: list[tuple[slice, Tensor]] = []
        if parts.group is None and not (parts.streamed and num_rows * width > SORTED_ENTRIES):
            held = list(parts.items())
            self.held = held[0] if len(held) == 1 else torch.cat(held)

    def quantiles(self, shares: Sequence[float], ranked: Ranked = lambda block, _: block) -> Tensor:
        """A row for each share: the values of rank `floor(share * (count - 1))`, or else NaN."""
        if self.held is None:
            return torch.stack([self._by_counting(share, ranked) for share in shares])
        found = []
        for columns, block in self._blocks(self.held):
            block = _sorted_rows(ranked(block, columns))
            ends = block.new_full((len(block), 1), torch.inf)
            has_gaps = block[:, -1].isnan().any()
            count = torch.searchsorted(block.nan_to_num(torch.inf) if has_gaps else block, ends)
            found.append(block.gather(1, torch.cat([_rank(share, count) for share in shares], 1)))
        return torch.cat(found).T.double()

    def _blocks(self, held: Tensor) -> Iterable[tuple[slice, Tensor]]:
        """Transposed copies of some columns at a time. If one holds them all, it is kept."""
        step = SORTED_ENTRIES // len(held) + 1

        def block(start: int) -> tuple[slice, Tensor]:
            # Short runs of rows are transposed within the cache.
            runs = held[:, start : start + step].split(TRANSPOSED_ROWS)
            return slice(start, start + step), torch.cat([run.T for run in runs], 1)

        if step < self.width:
            return map(block, range(0, self.width, step))
        self.kept = self.kept or [block(0)]
        return self.kept

    def _by_counting(self, share: float, ranked: Ranked) -> Tensor:
        """Radix selection: each pass settles some more leading bits of every column's quantile."""
        most = min(max((COUNTERS // self.width).bit_length() - 1, 4), MOST_BITS)
        column = torch.arange(self.width, device=self.parts.device)[:, None]
        found, rank, left = torch.zeros_like(column), None, 64
        while left:
            bits = min(most, left)
            counts = column.new_zeros(self.width, 2**bits)
            for part in self.parts:
                values = ranked(part.T, slice(None))
                keys, agrees = _ordered_bits(values), ~values.isnan()
                if left < 64:
                    agrees &= (keys ^ found) >> left == 0
                place = (keys >> left - bits).bitwise_and_(2**bits - 1).add_(column << bits)[agrees]
                counts.view(-1).index_add_(0, place, torch.ones_like(place))
            ends = self.parts.over_ranks(counts).cumsum(1)
            if rank is None:
                is_empty, rank = ends[:, -1] == 0, _rank(share, ends[:, -1:])
            digit = torch.searchsorted(ends, rank, right=True).clamp_(max=2**bits - 1)
            rank -= (ends - counts).gather(1, digit)
            left -= bits
            found |= digit << left
        return _from_ordered_bits(found[:, 0]).masked_fill_(is_empty, torch.nan)


def _rank(share: float, count: Tensor) -> Tensor:
    return (share * (count - 1).double()).long().clamp_(min=0)


def _ordered_bits(values: Tensor) -> Tensor:
    """64 bits for each value, which as unsigned integers sort as the values do."""
    bits = values.double().view(torch.int64)
    return bits ^ (bits >> 63 | -(2**63))


def _from_ordered_bits(keys: Tensor) -> Tensor:
    return (keys ^ (~keys >> 63 | -(2**63))).view(torch.float64)


@Primitive
def _sorted_rows(block: Tensor) -> Tensor:
    """NaN comes last. It may overwrite `block`."""
    return block.sort(1).values


@_sorted_rows.numba
def _sorted_rows_on_cpu(block: Tensor) -> Tensor:
    np.ndarray.sort(block.numpy())  # With vector instructions, it is tens of times as fast.
    return block
