"""Keeping the nearest points seen so far."""

import torch
from torch import Tensor


def keep_nearest(tile: Tensor, first_id: int, distance: Tensor, ids: Tensor) -> None:
    """Merges a tile of distances, `[points, queries]`, into each query's ascending list, in place.

    The tile's points have the ids from `first_id`. `distance` and `ids` are `[queries, k]`.
    """
    k = distance.size(1)
    near, found = tile.T.topk(min(k, len(tile)), largest=False, sorted=False)
    merged, place = torch.cat([distance, near], dim=1).topk(k, largest=False)
    ids.copy_(torch.cat([ids, found + first_id], dim=1).gather(1, place))
    distance.copy_(merged)
