"""Passes over the graphs of one fit: a single graph, a stream, or a shard on each of some ranks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, distributed
from tqdm.auto import tqdm

Item = TypeVar("Item", covariant=True)
Other = TypeVar("Other")


@dataclass(frozen=True)
class Passes(Generic[Item]):
    """Adds up quantities over graphs and ranks. A stream is read afresh for every sum."""

    items: Callable[[], Iterable[Item]]
    width: int  # of the attributes as they were given
    dtype: torch.dtype
    device: torch.device
    streamed: bool = False
    group: "distributed.ProcessGroup | None" = None
    bar: tqdm | None = None

    def map(self, function: Callable[[Item], Other]) -> "Passes[Other]":
        """Passes over `function` of each item, which is computed once unless they are a stream."""
        mapped: Any = self
        if self.streamed:
            return replace(mapped, items=lambda: map(function, self.items()))
        held = [function(item) for item in self.items()]
        return replace(mapped, items=lambda: held)

    def sum(
        self, measure: Callable[[Item], Tensor], *shape: int, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        """One pass, which may write to what `measure` returns. Every rank gets the same result."""
        total = None
        for item in self.items():
            part = measure(item).to(dtype)
            total = part if total is None else total.add_(part)
            if self.bar is not None:
                self.bar.update()
        if total is None:
            total = torch.zeros(shape, dtype=dtype, device=self.device)
        if self.group is not None:
            total = total.contiguous()
            distributed.all_reduce(total, group=self.group)
        return total

    def agree(self, tensor: Tensor) -> Tensor:
        """The first rank's `tensor`: unlike machines may choose unlike eigenvectors."""
        if self.group is not None:
            tensor = tensor.contiguous()
            distributed.broadcast(tensor, group=self.group, group_src=0)
        return tensor
