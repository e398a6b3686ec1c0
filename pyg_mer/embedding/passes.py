"""Passes over the graphs of one fit: a single graph, a stream, or a shard on each of some ranks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import Tensor, distributed
from tqdm.auto import tqdm

if TYPE_CHECKING:
    from pyg_mer.embedding.tables import Schema

Item = TypeVar("Item", covariant=True)
Other = TypeVar("Other")


@dataclass(frozen=True)
class Passes(Generic[Item]):
    """Adds up quantities over graphs and ranks. A stream is read afresh for every sum."""

    items: Callable[[], Iterable[Item]]
    width: int  # of the attributes as they were given, or of a table's encoding
    dtype: torch.dtype
    device: torch.device
    streamed: bool = False
    group: "distributed.ProcessGroup | None" = None
    bar: tqdm | None = None
    schema: "Schema | None" = None  # if the attributes were tables

    def map(self, function: Callable[[Item], Other]) -> "Passes[Other]":
        """Passes over `function` of each item, which is computed once unless they are a stream."""
        mapped: Any = self
        if self.streamed:
            return replace(mapped, items=lambda: map(function, self.items()))
        held = [function(item) for item in self.items()]
        return replace(mapped, items=lambda: held)

    def __iter__(self) -> Iterator[Item]:
        """One pass, which the progress bar counts."""
        for item in self.items():
            yield item
            if self.bar is not None:
                self.bar.update()

    def sum(
        self, measure: Callable[[Item], Tensor], *shape: int, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        """One pass, which may write to what `measure` returns. Every rank gets the same result."""
        total = None
        for item in self:
            part = measure(item).to(dtype)
            total = part if total is None else total.add_(part)
        if total is None:
            total = torch.zeros(shape, dtype=dtype, device=self.device)
        return self.over_ranks(total)

    def over_ranks(self, total: Tensor, reduce: str = "SUM") -> Tensor:
        if self.group is not None:
            total = total.contiguous()
            distributed.all_reduce(total, getattr(distributed.ReduceOp, reduce), self.group)
        return total

    def gather(self, own: Other) -> list[Other]:
        return gathered(own, self.group)

    def agree(self, tensor: Tensor) -> Tensor:
        """The first rank's `tensor`: unlike machines may choose unlike eigenvectors."""
        if self.group is not None:
            tensor = tensor.contiguous()
            distributed.broadcast(tensor, group=self.group, group_src=0)
        return tensor


def gathered(own: Other, group: "distributed.ProcessGroup | None") -> list[Other]:
    """What each rank passes."""
    if group is None:
        return [own]
    found = [own] * distributed.get_world_size(group)
    distributed.all_gather_object(found, own, group)
    return found
