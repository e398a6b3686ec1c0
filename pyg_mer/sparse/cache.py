"""Remembers what was built from some tensors, for as long as their contents stay the same."""

import itertools
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")


@dataclass(eq=False)
class _Entry:
    label: tuple[Any, ...]
    tensors: list[Tensor]
    value: Any


_serials = itertools.count()
_entries: weakref.WeakValueDictionary[int, _Entry] = weakref.WeakValueDictionary()
_caches: weakref.WeakValueDictionary[int, "ContentCache"] = weakref.WeakValueDictionary()


class ContentCache:
    """Keeps its latest values alive, and finds those of every other living cache too.

    So the layers of a model share one structure, which is freed with the model. Tensors are
    compared by content with private copies, since writes through `.data` or NumPy leave no other
    trace. Copies and pickles of a cache are empty.
    """

    # Enough for a training, a validation and a test graph.
    CAPACITY = 3

    def __init__(self) -> None:
        self._kept: deque[_Entry] = deque(maxlen=self.CAPACITY)
        serial = next(_serials)
        _caches[serial] = self
        # Names this cache inside an operator. As an int it would force one compilation a layer.
        self.handle = torch.tensor(serial, device="cpu")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @staticmethod
    def from_handle(handle: Tensor) -> "ContentCache":
        """The cache with this handle, or a new one if an exported program has outlived it."""
        return _caches.get(int(handle)) or ContentCache()

    def get(
        self,
        tensors: Sequence[Tensor],
        options: tuple[Any, ...],
        build: Callable[[], Value],
        suffices: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """The value that was built from equal tensors and options, or else `build()`."""
        label = (options, [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors])
        for reference in _entries.valuerefs():
            entry = reference()
            if (
                entry is not None
                and entry.label == label
                and suffices(entry.value)
                and all(map(torch.equal, entry.tensors, tensors))
            ):
                break
        else:
            # What is built under inference mode could not be trained on later.
            with torch.inference_mode(False), torch.no_grad():
                value = build()
                entry = _Entry(label, [tensor.clone() for tensor in tensors], value)
            _entries[next(_serials)] = entry
        others = [kept for kept in self._kept if kept is not entry]
        self._kept = deque([*others, entry], maxlen=self.CAPACITY)
        return entry.value
