"""The forms in which backends take the structure of a matrix."""

from enum import StrEnum
from typing import NamedTuple

import torch
from torch import Tensor


class Compressed(NamedTuple):
    """Entries grouped by one axis, as int32: group `i` holds positions `ptr[i]` to `ptr[i + 1]`."""

    ptr: Tensor
    other: Tensor  # each entry's place on the other axis
    order: Tensor | None = None  # each entry's position before it was grouped, if it moved

    @property
    def size(self) -> int:
        return self.ptr.size(0) - 1

    def groups(self) -> Tensor:
        """Each entry's group."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.other.size(0))


class Loops(StrEnum):
    """What to do about self-loops. New ones follow the edges."""

    KEEP = "keep"
    APPEND = "append"  # to the nodes that have none
    REPLACE = "replace"  # by one for each node that both sides have
    CHECK = "check"  # that sampling has not taken some of them
