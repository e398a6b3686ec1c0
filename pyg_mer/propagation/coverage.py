"""Where cross-validation says nothing, and what an input's smoothness says without any label."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.propagation import constants
from pyg_mer.propagation.splits import Splits, correlation, scarcity
from pyg_mer.sparse import SparseMatrix, inverse_power


def untested_nodes(nearness: Tensor, linked: Tensor, splits: Splits) -> Tensor:
    """`[nodes, splits, 1, 1]`: 1 at nodes that lie nearer to a label than held-out labels do.

    It is about 0 for a random sample, and 1 in the labelled clusters if none has two labels.
    `nearness` is each node's to the labels of each split. Only `linked` nodes are compared,
    which have an edge and a label in their component.
    """
    nearness = nearness * inverse_power(nearness.mean(0))
    # The margin keeps rounding from breaking the ties of a regular graph.
    levels = splits.held_out(nearness)[linked[splits.nodes]].sort().values * (1 + 1e-4)
    usual = nearness[splits.others[linked[splits.others]], 1:].flatten().sort().values
    # These are the held-out labels above each level, and as many as a random sample would have.
    found = torch.arange(len(levels), dtype=levels.dtype, device=levels.device).flip(0)
    above = len(usual) - torch.searchsorted(usual, levels, right=True)
    expected = above.to(levels.dtype) * (len(levels) / max(len(usual), 1))
    # A count's root has a standard error of a half, so this allows for two.
    missing = (1 - (found.sqrt() + 1).square() / expected).relu_()
    missing *= scarcity(found, constants.ENOUGH_TESTS)
    # A node takes the most that is missing above any level that it exceeds.
    missing = torch.cat([missing.new_zeros(1), missing.cummax(0).values])
    return missing[torch.searchsorted(levels, nearness)][..., None, None]


def centred(scores: Tensor, rows: int) -> Tensor:
    """The first `rows` nodes' scores less their mean, and 0 on any other side of the graph."""
    return pad(scores[:rows] - scores[:rows].mean(0), (0, 0, 0, 0, 0, len(scores) - rows))


def smoothness(scores: Tensor, walk: SparseMatrix, rows: int) -> Tensor:
    """`[tasks, 1]`: how the first `rows` nodes' scores correlate with their neighbours' mean."""
    varying = centred(scores, rows)
    near = walk @ varying
    if rows < len(scores):  # A side's nearest nodes are two hops away, less the node itself.
        returns = walk.with_values(walk.values * walk.t().values).row_sums()
        near = (walk @ near).addcmul_(varying, returns[:, None, None], value=-1)
    return correlation(varying[:rows], near[:rows])[0]


def may_matter(own: Tensor, walk: SparseMatrix, rows: int, splits: Splits) -> tuple[Tensor, Tensor]:
    """Up to 1: how far an input and the edges can both tell the classes, and how far the edges can.

    `own` are the input's scores. If linked nodes share a class, scores that correlate with the
    labels by `r` do so between them by about `r` squared, and never by less than 0.
    """
    smooth = smoothness(own[:, 0], walk, rows)
    significance = smooth * rows**0.5 / constants.CHANCE
    held_out = splits.held_out(own) - own[:, 0].mean(0)
    skill = correlation(held_out, splits.truth - splits.truth.mean(0))[0]
    skill = skill.sub_(1.5 / len(held_out) ** 0.5).relu_()  # Noise correlates a little too.
    edges = (smooth.clamp(min=0.01) / skill.square_()).minimum(2 + 2 * significance)
    # A few linked nodes cannot show that an input is rough.
    least = scarcity(int(walk.row_sums()[:rows].count_nonzero()), constants.ENOUGH_TESTS)
    return significance.clamp(max(least, 0.01), 1), edges.clamp_(0, 1)
