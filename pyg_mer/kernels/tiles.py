"""How kernels cut a row into vectors."""

import functools
from typing import NamedTuple

from pyg_mer.kernels.build import Fixed

# A tile's sums must stay in registers.
TILE_BYTES = 512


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
    # If one tile is the whole row, the compiler can drop the loop over tiles. Only narrow rows
    # notice that, and wide ones share their builds instead.
    whole = tile == (heads, channels) and 2 * heads * channels <= most
    return Tiling(*(fixed if whole else (heads, channels)), *fixed, Fixed(tile[0] * tile[1]))


def _even_part(size: int, most: int) -> int:
    parts = -(-size // most)
    return -(-size // parts)
