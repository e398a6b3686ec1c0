"""How much a program loads at once."""

import triton

from pyg_mer.kernels.structure import Compressed

_TILE = 2048  # elements


def split_rows(at_once: int, rows: Compressed) -> tuple[int, int]:
    """A tile's entries as rows times entries in each, so that a typical row fills its share."""
    in_a_row = min(at_once, triton.next_power_of_2(len(rows.other) // rows.size // 2 + 1))
    return at_once // in_a_row, in_a_row


def tiling(heads: int, channels: int) -> tuple[int, int, int]:
    """How many entries, heads and channels a program loads at once."""
    tile_channels = min(triton.next_power_of_2(channels), 256)
    tile_heads = min(triton.next_power_of_2(heads), 256 // tile_channels)
    return min(_TILE // (tile_heads * tile_channels), 256), tile_heads, tile_channels
