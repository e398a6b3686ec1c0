"""Attention: a softmax over each row of `leaky_relu(source[j] + target[i] + edge[e])`.

Every tensor has one column a head. Autograd sees through both functions.
"""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_mer.sparse.backends.compressed import Compressed

from .product import sum_by


def _scores(
    row: Tensor, col: Tensor, target: Tensor, source: Tensor, edge: Tensor | None
) -> Tensor:
    scores = source.index_select(0, col) + target.index_select(0, row)
    return scores if edge is None else scores + edge


def softmax(
    rows: Compressed, target: Tensor, source: Tensor, edge: Tensor | None, slope: float
) -> Tensor:
    row = rows.groups().long()
    scores = leaky_relu(_scores(row, rows.other, target, source, edge), slope)
    index = row[:, None].expand_as(scores)
    shift = torch.full_like(target, -torch.inf).scatter_reduce_(0, index, scores.detach(), "amax")
    terms = (scores - shift.index_select(0, row)).exp()
    return terms / sum_by(row, terms, rows.size).index_select(0, row)


def softmax_gradient(
    rows: Compressed, target: Tensor, source: Tensor, edge: Tensor | None, slope: float,
    attention: Tensor, grad: Tensor,
) -> Tensor:  # fmt: skip
    """The gradient of each entry's sum of scores, from that of its `attention`."""
    row = rows.groups()
    mean = sum_by(row, attention * grad, rows.size)
    inner = attention * (grad - mean.index_select(0, row))
    return inner.where(_scores(row, rows.other, target, source, edge) > 0, slope * inner)
