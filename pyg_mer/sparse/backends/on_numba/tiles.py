"""How kernels cut a row into vectors, and how they hide the wait for rows in memory."""

import functools
from typing import NamedTuple

from torch import Tensor

from .launch import Fixed
from .vector import CACHE_LINE

# A tile's sums must stay in registers.
TILE_BYTES = 512
# Beyond about this size, an operand that is read at random is mostly out of the core's own cache.
CACHED_BYTES = 2**21
BYTES_AHEAD = 2**13


class Tiling(NamedTuple):
    heads: int
    channels: int
    tile_heads: Fixed
    tile_channels: Fixed
    lanes: Fixed


@functools.cache
def tiling(heads: int, channels: int, itemsize: int) -> Tiling:
    """A tile holds whole heads if they are narrow, and otherwise a part of one.

    Tiles cover a row evenly, and the last one overlaps its neighbour where they do not fit. That
    needs no masks, which not every processor has, and keeps the shapes to compile few.
    """
    most = TILE_BYTES // itemsize
    if channels <= 32 or (channels <= most and channels % 8 == 0):
        tile = _even_part(heads, most // channels), channels
    else:
        tile = 1, 16 * _even_part(-(-channels // 16), min(most, channels) // 16)
    fixed = Fixed(tile[0]), Fixed(tile[1])
    # If one tile is the whole row, the compiler can drop the loop over tiles.
    return Tiling(
        *(fixed if tile == (heads, channels) else (heads, channels)),
        *fixed,
        Fixed(tile[0] * tile[1]),
    )


def _even_part(size: int, most: int) -> int:
    parts = -(-size // most)
    return -(-size // parts)


def is_quick_at_random(values: Tensor) -> bool:
    return values.nbytes <= CACHED_BYTES


def entries_ahead(gathered: Tensor, more_bytes: int = 0) -> int:
    """How many entries in advance to ask for the rows of an operand, or 0 for not at all."""
    if gathered.nbytes + more_bytes <= CACHED_BYTES:
        return 0
    row_bytes = gathered.nbytes // gathered.size(0)
    return BYTES_AHEAD // min(max(row_bytes, CACHE_LINE), 2 * TILE_BYTES)
