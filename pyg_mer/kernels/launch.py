"""Runs a kernel on torch's tensors: its threads, their shares, and the memory that it writes."""

import ctypes
import functools
import mmap
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from pyg_mer.compat import start_method_left_open
from pyg_mer.kernels.build import Fixed as Fixed
from pyg_mer.kernels.build import Job as Job
from pyg_mer.kernels.build import build_entry, compile_cached
from pyg_mer.kernels.vector import CACHE_LINE

Pointer: TypeAlias = Any

# About this many simple operations pay for waking a thread.
GRAIN = 2**16
# Beyond about this size, an operand that is read at random is mostly out of the core's own cache.
CACHED_BYTES = 2**21
_BYTES_AHEAD, _LONGEST_PREFETCH = 2**13, 2**10

_CPU = torch.device("cpu")
_HUGE_PAGE = 2**21
_MADV_HUGEPAGE = 14  # Linux's number. Some builds of Python lack the constant in `mmap`.
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None

# Numba's fallback threads abort when two Python threads use them at once.
_threads_in_use = threading.Lock()
_first_process = os.getpid()
_MOST_THREADS = numba.config.NUMBA_NUM_THREADS

# For kernels and what they call.
jit: Any = functools.partial(
    numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


class Kernel:
    """Makes a function callable as `kernel(parts, *arguments, phases=1)`.

    The function takes a `Job` and then the arguments, and is compiled once for each combination of
    their types. A tensor arrives as a pointer to its contiguous elements, and a dtype as a null
    pointer of that type. Nothing checks bounds, and a tensor that is written to must be contiguous
    already. If the function returns an integer, the call returns its sum over the parts.
    """

    def __init__(self, function: Callable[..., int | None], *, reorder_sums: bool = False) -> None:
        self.builds: dict[tuple[Any, ...], tuple[Any, struct.Struct]] = {}
        self.jitted = jit(function, fastmath={"reassoc", "contract"} if reorder_sums else False)

    @torch.compiler.disable
    def __call__(self, parts: int, *arguments: Any, phases: int = 1) -> int:
        kinds: list[Any] = [*map(type, arguments)]
        words, copies = [*arguments], []
        for place, kind in enumerate(kinds):
            if kind is int or kind is float:
                continue
            argument = words[place]
            if kind is Fixed:
                kinds[place] = argument
            elif kind is torch.dtype:
                kinds[place], words[place] = argument, 0
            else:
                kinds[place], words[place] = argument.dtype, argument.data_ptr()
                if not (words[place] and argument.is_cpu and argument.is_contiguous()):
                    copies.append(_readable(argument))
                    words[place] = copies[-1].data_ptr()
        key = tuple(kinds)
        entry, layout = self.builds.get(key) or self.builds.setdefault(key, self._build(key))
        packed = layout.pack(*words)
        if parts == 1:
            return entry.ctypes(packed, 0, phases, 0, 1)
        return _run_in_threads(entry.address, packed, phases, parts)

    def _build(self, kinds: tuple[Any, ...]) -> tuple[Any, struct.Struct]:
        layout = struct.Struct("".join("d" if kind is float else "q" for kind in kinds))
        return build_entry(self.jitted, kinds), layout


def _readable(tensor: Tensor) -> Tensor:
    """A contiguous copy. Autograd's zero gradients have no memory until they are copied."""
    copy = tensor.clone(memory_format=torch.contiguous_format)
    if copy.numel() and not (copy.is_cpu and copy.data_ptr()):
        raise TypeError(
            f"The compiled kernels read plain CPU tensors, but got a {type(tensor).__name__} on "
            f"{tensor.device}. Move all inputs to one device, or run under use_kernel('torch')."
        )
    return copy


def _run_in_threads(address: int, packed: bytes, phases: int, parts: int) -> int:
    words = ctypes.c_void_p.from_buffer(ctypes.c_char_p(packed)).value
    with _threads_in_use:
        loop, before = _parallel_loop(), numba.get_num_threads()
        if before == parts:
            return loop(address, words, phases, parts)
        numba.set_num_threads(min(parts, _MOST_THREADS))
        try:
            return loop(address, words, phases, parts)
        finally:
            numba.set_num_threads(before)


@intrinsic
def _call_entry(_: Any, address: Any, words: Any, phase: Any, part: Any, parts: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        word = ir.IntType(64)
        entry = builder.inttoptr(values[0], ir.FunctionType(word, [word] * 5).as_pointer())
        return builder.call(entry, [*values[1:3], word(1), *values[3:]])

    return types.int64(*[types.int64] * 5), lower


def _run_phases(address: int, words: int, phases: int, parts: int) -> int:
    total = 0
    for phase in range(phases):
        for part in numba.prange(parts):
            total += _call_entry(address, words, phase, part, parts)
    return total


@functools.cache
def _parallel_loop() -> Any:
    """Starts Numba's threads, and leaves the settings of the process as they were."""
    threads, priority = torch.get_num_threads(), numba.config.THREADING_LAYER_PRIORITY
    if sys.platform == "darwin":  # There, a second OpenMP beside torch's is reported to crash.
        numba.config.THREADING_LAYER_PRIORITY = ["workqueue", "tbb", "omp"]
    with start_method_left_open():
        numba.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = priority
    if torch.get_num_threads() != threads:  # Starting, Numba resets the OpenMP that both share.
        torch.set_num_threads(threads)
    signature = types.int64(*[types.int64] * 4)
    return compile_cached(
        functools.partial(numba.njit, signature, parallel=True, nogil=True), _run_phases
    )


def count_threads() -> int:
    if os.getpid() != _first_process:  # GNU OpenMP does not survive a fork.
        return 1
    return min(torch.get_num_threads(), _MOST_THREADS)


def count_parts(cost: int) -> int:
    """How many threads to use for about `cost` simple operations."""
    return 1 if cost < 2 * GRAIN else min(count_threads(), cost // GRAIN)


def row_parts(rows: Sequence[Any], cost: int) -> int:
    """`count_parts` for a pass over compressed rows that spends `cost` on each entry."""
    return count_parts(cost * (rows[1].numel() + 4 * rows[0].numel()))


@jit
def share(job: Job, size: int) -> tuple[int, int]:
    return size * job.part // job.parts, size * (job.part + 1) // job.parts


@jit
def share_rows(job: Job, ptr: Pointer, rows: int) -> tuple[int, int]:
    """A run of rows with an even share of rows and entries together, as hubs make rows uneven."""
    start, stop = share(job, ptr[rows] + rows)
    return _row_at(ptr, rows, start), _row_at(ptr, rows, stop)


@jit
def _row_at(ptr: Pointer, rows: int, cost: int) -> int:
    low, high = 0, rows
    while low < high:
        middle = (low + high) >> 1
        if ptr[middle] + middle < cost:
            low = middle + 1
        else:
            high = middle
    return low


def entries_ahead(gathered: Tensor, more_bytes: int = 0) -> int:
    """How many entries in advance to ask for the rows of an operand, or 0 for not at all."""
    if gathered.nbytes + more_bytes <= CACHED_BYTES:
        return 0
    row_bytes = gathered.nbytes // gathered.size(0)
    return _BYTES_AHEAD // min(max(row_bytes, CACHE_LINE), _LONGEST_PREFETCH)


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Asks Linux for huge pages, as NumPy does: faulting in small ones outlasts most kernels."""
    out = torch.empty(*shape, dtype=dtype, device=_CPU)
    if out.nbytes >= 2 * _HUGE_PAGE and _madvise is not None:
        skipped = -out.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(out.data_ptr() + skipped), out.nbytes - skipped
        _madvise(start, ctypes.c_size_t(size), _MADV_HUGEPAGE)
    return out
