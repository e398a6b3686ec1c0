"""Random graphs and meshes of a given size."""

import torch
from torch import Tensor


def random_graph(nodes: int, edges: int, *, hubs: bool = False, seed: int = 0) -> Tensor:
    """An undirected graph without loops, with both directions listed, in no order.

    With `hubs`, one end of each edge follows a power law: the largest degree is about
    `edges / (2 * nodes ** (1 / 3))`.
    """
    generator = torch.Generator().manual_seed(seed)
    ends = torch.rand(2, edges // 2, generator=generator, dtype=torch.float64)
    if hubs:
        ends[0] **= 3
    pairs = torch.randperm(nodes, generator=generator)[(ends * nodes).long()]
    pairs[1] = (pairs[1] + (pairs[0] == pairs[1])) % nodes
    return torch.cat([pairs, pairs.flip(0)], dim=1)


def mesh(side: int) -> Tensor:
    """A square grid of `side ** 2` nodes, each linked to its four neighbours."""
    ids = torch.arange(side * side).view(side, side)
    pairs = torch.cat([ids.unfold(axis, 2, 1).reshape(-1, 2) for axis in (0, 1)]).t()
    return torch.cat([pairs, pairs.flip(0)], dim=1)
