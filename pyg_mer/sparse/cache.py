"""Remembers what was built from some tensors, for as long as their contents stay the same."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from numba import int64, uint64
from torch import Tensor

from pyg_mer.compat import trainable
from pyg_mer.kernels import Job, Kernel, Pointer, Primitive, count_parts, share
from pyg_mer.kernels.primitive import choice
from pyg_mer.kernels.vector import as_words

Value = TypeVar("Value")

# The latest values are always kept: enough for a training, a validation and a test graph.
RECENT = 3
# Older ones stay while the caller holds their tensors, as with the relations of one graph. They may
# take this many times the bytes of the largest, or the floor if that is more.
LARGEST_TIMES, FLOOR_BYTES, MOST_VALUES = 8, 2**25, 256


@Primitive
def _digest(tensor: Tensor) -> Hashable:
    """Stands for the contents. It is None where comparing with a copy is cheaper than hashing."""
    return None


@Kernel
def _hash_words(job: Job, values: Pointer, count: int) -> int:
    """The sum of the SplitMix64 hashes of each word and its place."""
    words, (first, last), total = as_words(values), share(job, count), uint64(0)
    for place in range(uint64(first), uint64(last)):
        word = words[place] + (place + uint64(1)) * uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
        total += word ^ (word >> uint64(31))
    return int64(total)


@_digest.numba
def _digest_compiled(tensor: Tensor) -> Hashable:
    if tensor.dtype not in (torch.int64, torch.int32, torch.float32, torch.float64):
        return None
    words, rest = divmod(tensor.nbytes, 8)
    total = _hash_words(count_parts(words // 2), tensor, words)
    return (total, tensor[(-1,) * tensor.dim()].item()) if rest else total


@dataclass(eq=False)
class _Entry:
    label: Hashable
    copies: list[Tensor]  # of the tensors that have no digest
    size: int  # the bytes of all its tensors
    value: Any
    owner: Callable[[], object] = lambda: None  # a weak reference to what the caller last gave


_last_used: weakref.WeakValueDictionary[Hashable, _Entry] = weakref.WeakValueDictionary()


class ContentCache:
    """Keeps values of several kinds, and also finds those that another cache keeps.

    So the layers of a model share one structure, which is freed with the model. Tensors are known
    by their contents, since writes through `.data` or NumPy leave no other trace. Copies and
    pickles of a cache are empty.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, dict[_Entry, None]] = {}  # Each kind's entries, the latest last.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(
        self,
        kind: Hashable,
        tensors: Sequence[Tensor],
        options: Hashable,
        build: Callable[..., Value],
        *,
        owner: object = None,
        transient: bool = False,
    ) -> Value:
        """The value that was built from equal tensors and options, or else `build(*tensors)`.

        Args:
            build: Its result must share no memory with the tensors.
            owner: The caller's object that the tensors are part of, by default the first of them.
            transient: Whether to free the value with its owner, even if it is a recent one.
        """
        digests = [_digest(each) for each in tensors]
        label = (
            kind,
            options,
            choice.kernel,
            *digests,
            *[(t.shape, t.dtype, t.device) for t in tensors],
        )
        kept, entry = self._kept.setdefault(kind, {}), _last_used.get(label)
        unhashed = [each for each, digest in zip(tensors, digests, strict=True) if digest is None]
        if unhashed:
            others = (each for each in reversed([*kept]) if each.label == label)
            candidates = [each for each in dict.fromkeys([entry, *others]) if each is not None]
            entry = _with_contents(unhashed, candidates)
        if entry is None:
            with trainable():
                copies = [each.detach().clone() for each in unhashed]
                entry = _Entry(label, copies, sum(each.nbytes for each in tensors), build(*tensors))
        is_new = kept.pop(entry, True)
        kept[entry], owner = None, tensors[0] if owner is None and tensors else owner
        if is_new or unhashed:
            _last_used[label] = entry
        if owner is not None and entry.owner() is not owner:
            entry.owner = weakref.ref(owner, _dropper(entry) if transient else None)
        if is_new and len(kept) > RECENT:
            _prune(kept)
        return entry.value


def _with_contents(tensors: list[Tensor], candidates: list[_Entry]) -> _Entry | None:
    """The first entry whose copies equal the tensors. The host waits only once."""
    if not candidates:
        return None
    same = [
        (a == b).all() for each in candidates for a, b in zip(tensors, each.copies, strict=True)
    ]
    rows = torch.stack(same).view(len(candidates), -1).tolist()
    return next((each for each, row in zip(candidates, rows, strict=True) if all(row)), None)


def _dropper(entry: _Entry) -> Callable[[object], None]:
    """Empties the entry, which then matches nothing and leaves each cache in its turn."""
    found = weakref.ref(entry)

    def drop(_: object) -> None:
        if (entry := found()) is not None:
            if _last_used.get(entry.label) is entry:
                del _last_used[entry.label]
            entry.label, entry.copies, entry.value = None, [], None

    return drop


def _prune(kept: dict[_Entry, None]) -> None:
    entries = [*kept][::-1]
    room = max(FLOOR_BYTES, LARGEST_TIMES * max(entry.size for entry in entries))
    for age, entry in enumerate(entries):
        if age >= RECENT and (entry.owner() is None or entry.size > room or age >= MOST_VALUES):
            kept.pop(entry, None)
        else:
            room -= entry.size


_serials = itertools.count()
_named: weakref.WeakValueDictionary[int, "LayerCache"] = weakref.WeakValueDictionary()


class LayerCache(ContentCache):
    """A cache that the operators in a compiled program can find by its `handle`."""

    def __init__(self) -> None:
        super().__init__()
        serial = next(_serials)
        _named[serial] = self
        # As an int, the handle would force one compilation a layer.
        self.handle = torch.tensor(serial, device="cpu")

    @staticmethod
    def from_handle(handle: Tensor) -> "LayerCache":
        """The cache with this handle, or a new one if an exported program has outlived it."""
        return _named.get(int(handle)) or LayerCache()
