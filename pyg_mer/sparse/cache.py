"""Remembers what was built from some tensors, for as long as their contents stay the same."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_mer.sparse.backends import backend, choice, trainable

Value = TypeVar("Value")


@dataclass(eq=False)
class _Entry:
    label: Hashable
    tensors: list[Tensor]
    value: Any


_serials = itertools.count()
_last_used: weakref.WeakValueDictionary[Hashable, _Entry] = weakref.WeakValueDictionary()
_caches: weakref.WeakValueDictionary[int, "ContentCache"] = weakref.WeakValueDictionary()


class ContentCache:
    """Keeps its latest values of each kind, and finds the one that any cache last used for a shape.

    So the layers of a model share one structure, which is freed with the model, and a lookup
    compares at most four candidates. Tensors are compared by content with private copies, since
    writes through `.data` or NumPy leave no other trace. Copies and pickles of a cache are empty.
    """

    # Enough for a training, a validation and a test graph.
    CAPACITY = 3

    def __init__(self) -> None:
        self._kept: dict[str, list[_Entry]] = {}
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

    def once(self, kind: str, check: Callable[[], None]) -> None:
        """Runs a check that need not be repeated after it has passed."""
        if kind not in self._kept:
            check()
            self._kept[kind] = []

    def get(
        self,
        kind: str,
        tensors: Sequence[Tensor],
        options: Hashable,
        build: Callable[..., Value],
        suffices: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """The value that was built from equal tensors and options, or else `build(*tensors)`.

        `build` gets the private copies, which its result may keep.
        """
        forms = [(each.shape, each.dtype, each.device) for each in tensors]
        label = (kind, options, choice.kernel, *forms)
        kept = self._kept.get(kind, [])
        candidates = [
            entry
            for entry in dict.fromkeys([_last_used.get(label), *kept])
            if entry is not None and entry.label == label and suffices(entry.value)
        ]
        found = 0 if candidates else None
        if candidates and tensors:
            found = backend(tensors[0]).first_equal(tensors, [each.tensors for each in candidates])
        if found is None:
            with trainable():
                copies = [
                    each.detach().clone(memory_format=torch.contiguous_format) for each in tensors
                ]
                entry = _Entry(label, copies, build(*copies))
        else:
            entry = candidates[found]
        _last_used[label] = entry
        self._kept[kind] = [entry, *(each for each in kept if each is not entry)][: self.CAPACITY]
        return entry.value


class _NoCache(ContentCache):
    def once(self, kind: str, check: Callable[[], None]) -> None:
        check()

    def get(
        self, kind: str, tensors: Sequence[Tensor], options: Hashable, build: Any, *_: Any
    ) -> Any:
        return build(*tensors)


# For work that is done once. What is built with it may hold the caller's own tensors.
NO_CACHE = _NoCache()
