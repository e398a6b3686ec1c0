"""Keeping the nearest points seen so far. Few beat the last of them, so vectors sift the rest."""

import torch
from torch import Tensor

from pyg_mer.kernels import (
    Fixed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    share,
)
from pyg_mer.kernels.vector import (
    if_greater,
    load,
    lowest_bit,
    nonzero_bits,
)

LANES = 16


@Primitive
def keep_nearest(tile: Tensor, first_id: int, distance: Tensor, ids: Tensor) -> None:
    """Merges a tile of distances, `[points, queries]`, into each query's ascending list, in place.

    The tile's points have the ids from `first_id`. `distance` and `ids` are `[queries, k]`.
    """
    k = distance.size(1)
    near, found = tile.T.topk(min(k, len(tile)), largest=False, sorted=False)
    merged, place = torch.cat([distance, near], dim=1).topk(k, largest=False)
    ids.copy_(torch.cat([ids, found + first_id], dim=1).gather(1, place))
    distance.copy_(merged)


@Kernel
def _keep_nearest(
    job: Job, tile: Pointer, bound: Pointer, distance: Pointer, ids: Pointer, first_id: int,
    points: int, queries: int, k: int, lanes: int,
) -> None:  # fmt: skip
    first, last = share(job, -(-queries // lanes))
    for point in range(points):
        for start in range(first * lanes, last * lanes, lanes):
            row = point * queries + start
            if start + lanes <= queries:
                closer = if_greater(load(bound, start, lanes), load(tile, row, lanes), 1.0, 0.0)
                candidates = nonzero_bits(closer)
            else:
                candidates = (1 << (queries - start)) - 1
            while candidates:
                lane = lowest_bit(candidates)
                candidates &= candidates - 1
                query, value = start + lane, tile[row + lane]
                if not value < bound[query]:
                    continue
                place = (query + 1) * k - 1
                while place > query * k and distance[place - 1] > value:
                    distance[place], ids[place] = distance[place - 1], ids[place - 1]
                    place -= 1
                distance[place], ids[place] = value, first_id + point
                bound[query] = distance[(query + 1) * k - 1]


@keep_nearest.numba
def _keep_nearest_compiled(tile: Tensor, first_id: int, distance: Tensor, ids: Tensor) -> None:
    bound, parts = distance[:, -1].clone().contiguous(), count_parts(tile.numel() // 2)
    sizes = *tile.shape, distance.size(1)
    _keep_nearest(parts, tile, bound, distance, ids, first_id, *sizes, Fixed(LANES))
