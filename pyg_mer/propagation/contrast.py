"""Gives rows of scores a common size, since their scale varies by orders of magnitude."""

import torch
from torch import Tensor

from pyg_mer.propagation.parts import Parts

# Puts a class with no label in the component out of the running. Unlike -inf, it can be scaled.
ABSENT = -1e4


def centred(scores: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Each row less its mean, and its root mean square, over the classes that are present."""
    present = present.to(scores.dtype)
    count = present.sum(2, keepdim=True).clamp_(min=1)
    contrast = (scores - (scores * present).sum(2, keepdim=True).div_(count)).mul_(present)
    # Scores can be too large or too small to square in float32.
    norm = torch.linalg.vector_norm(contrast, dim=2, keepdim=True, dtype=torch.float64)
    return contrast, norm.to(scores.dtype).div_(count.sqrt_())


def typical_size(size: Tensor, parts: Parts) -> Tensor:
    """A mean of roots, so that the peaks at the labels do not set it."""
    return parts.mean(size.sqrt()).square_()


def direction(contrast: Tensor, size: Tensor, typical: Tensor) -> Tensor:
    """Rows of about unit size: smaller for faint scores, but never huge next to a label."""
    return contrast.div_(torch.hypot(size, typical))
