"""Passes over dense tensors that would otherwise cost as much as the sparse products."""

from collections.abc import Sequence

import torch
from torch import Tensor


def dropout(values: Tensor, p: float) -> Tensor:
    """Dropout that torch's generator decides, with gradients of any order."""
    return torch.nn.functional.dropout(values, p)


def first_equal(tensors: Sequence[Tensor], candidates: Sequence[Sequence[Tensor]]) -> int | None:
    """The position of a candidate whose tensors equal `tensors`. The host waits only once."""
    pairs = [
        (ours, theirs) for each in candidates for ours, theirs in zip(tensors, each, strict=True)
    ]
    same = torch.stack([(ours == theirs).all() for ours, theirs in pairs]).tolist()
    size = len(tensors)
    return next((i for i in range(len(candidates)) if all(same[i * size : (i + 1) * size])), None)


def is_quick_at_random(values: Tensor) -> bool:
    """Whether a product reads these values out of order as quickly as it would a sorted copy."""
    return False


def narrow_linear(x: Tensor, weight: Tensor) -> Tensor | None:
    """`x @ weight.T` from a kernel of the backend's own, or None if it has none for them."""
    return None
