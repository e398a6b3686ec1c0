"""Compiles kernels, keeps them on disk, and runs them on torch's tensors and threads.

A kernel is a function of a `Job` and of raw pointers. It is compiled once, as a serial C function,
and one parallel loop calls whichever it is given. A parallel build of each would take several
times as long to compile, and could not run in a forked process.
"""

import ctypes
import functools
import hashlib
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

Pointer: TypeAlias = Any

# About this many simple operations pay for waking a thread.
GRAIN = 2**16
_ELEMENTS = {
    torch.float64: types.float64,
    torch.float32: types.float32,
    torch.bfloat16: types.uint16,
    torch.int64: types.int64,
    torch.int32: types.int32,
}
_I64 = ir.IntType(64)
_ENTRY = types.int64(types.voidptr, types.int64, types.int64, types.int64, types.int64)

# Numba's fallback threads abort when two Python threads use them at once.
_threads_in_use = threading.Lock()
_first_process = os.getpid()

# For kernels and what they call.
jit: Any = functools.partial(
    numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


class Fixed(int):
    """An argument that is a constant of the compilation, as the length of a vector must be."""


class Job(NamedTuple):
    """One of `parts` shares of the work. All parts finish a phase before any starts the next."""

    phase: int
    part: int
    parts: int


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


def count_threads() -> int:
    if os.getpid() != _first_process:  # GNU OpenMP does not survive a fork.
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def count_parts(cost: int) -> int:
    """How many threads to use for about `cost` simple operations."""
    return 1 if cost < 2 * GRAIN else min(count_threads(), cost // GRAIN)


class Kernel:
    """Makes a function callable as `kernel(parts, *arguments, phases=1)`.

    A tensor arrives as a pointer to its contiguous elements, and a dtype as a null pointer of that
    type. Nothing checks bounds, and a tensor that is written to must be contiguous already. If
    the function returns an integer, the call returns its sum over the parts.
    """

    def __init__(self, function: Callable[..., int | None], *, reorder_sums: bool = False) -> None:
        self.function = function
        self.builds: dict[tuple[Any, ...], tuple[Any, struct.Struct]] = {}
        self.jitted = jit(function, fastmath={"reassoc", "contract"} if reorder_sums else False)

    @torch.compiler.disable
    def __call__(self, parts: int, *arguments: Any, phases: int = 1) -> int:
        kinds: list[Any] = []
        words, alive = [], []
        for argument in arguments:
            kind: Any = type(argument)
            if kind is Fixed:
                kind = argument
            elif kind is torch.dtype:
                kind, argument = argument, 0
            elif kind is not int and kind is not float:
                alive.append(tensor := argument.contiguous())
                kind, argument = tensor.dtype, tensor.data_ptr()
                if not (argument and tensor.is_cpu) and tensor.numel():
                    alive.append(tensor := _with_memory(tensor))
                    argument = tensor.data_ptr()
            kinds.append(kind)
            words.append(argument)
        key = tuple(kinds)
        entry, layout = self.builds.get(key) or self.builds.setdefault(key, self._build(key))
        packed = layout.pack(*words)
        if parts == 1:
            return entry.ctypes(packed, 0, phases, 0, 1)
        return _run_in_threads(entry.address, packed, phases, parts)

    def _build(self, kinds: tuple[Any, ...]) -> tuple[Any, struct.Struct]:
        name = f"{self.function.__module__}.{self.function.__name__}"
        description = f"{name} {kinds} {_source_digest()}"
        _sources[description] = self.jitted, types.Tuple([_numba_type(kind) for kind in kinds])

        def entry(words: Pointer, first_phase: int, phases: int, part: int, parts: int) -> int:
            total = 0
            for phase in range(first_phase, first_phase + phases):
                total += _call_kernel(description, Job(phase, part, parts), words)
            return total

        # Builds that shared a name would share files, which two processes could then mix up.
        entry.__qualname__ = f"{self.function.__name__}_{_digest(description.encode())}"
        build = _cached(functools.partial(numba.cfunc, _ENTRY), entry)
        return build, struct.Struct("".join("d" if kind is float else "q" for kind in kinds))


def _with_memory(tensor: Tensor) -> Tensor:
    """Autograd's zero gradients have none until they are copied."""
    copy = tensor.clone()
    if not (copy.is_cpu and copy.data_ptr()):
        raise TypeError(
            f"The compiled kernels read plain CPU tensors, but got a {type(tensor).__name__} on "
            f"{tensor.device}. Move all inputs to one device, or run under use_kernel('torch')."
        )
    return copy


def _numba_type(kind: Any) -> types.Type:
    if isinstance(kind, Fixed):
        return types.IntegerLiteral(int(kind))
    if isinstance(kind, torch.dtype):
        return types.CPointer(_ELEMENTS[kind])
    return types.float64 if kind is float else types.int64


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _source_digest() -> str:
    """Numba notices changes only to the file of a cached function, not to those that it calls."""
    return _digest(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def _cached(decorator: Callable[..., Any], function: Callable[..., int]) -> Any:
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, OSError):  # Neither the package's folder nor the user's can be written.
        return decorator(cache=False)(function)


# Numba keys its cache by a pickle of the closure, which is stable for text but not for functions.
_sources: dict[str, tuple[Any, types.Tuple]] = {}


@intrinsic(prefer_literal=True)
def _call_kernel(typing: Any, description: Any, job: Any, words: Any) -> Any:
    jitted, kinds = _sources[description.literal_value]
    callee = types.Dispatcher(jitted)
    signature = callee.get_call_type(typing, (job, *kinds), {})

    def lower(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        start = builder.bitcast(values[2], _I64.as_pointer())
        arguments = [values[1]]
        for position, kind in enumerate(kinds):
            word = builder.gep(start, [_I64(position)])
            word = builder.bitcast(word, context.get_value_type(kind).as_pointer())
            arguments.append(builder.load(word, align=1))
        build = jitted.overloads[signature.args]
        context.add_linking_libs([build.library])
        result = context.call_internal(builder, build.fndesc, signature, arguments)
        return _I64(0) if signature.return_type == types.none else result

    return types.int64(description, job, words), lower


@intrinsic
def _call_entry(_: Any, address: Any, words: Any, phase: Any, part: Any, parts: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        entry = builder.inttoptr(values[0], ir.FunctionType(_I64, [_I64] * 5).as_pointer())
        return builder.call(entry, [*values[1:3], _I64(1), *values[3:]])

    return types.int64(*[types.int64] * 5), lower


def _run_phases(address: int, words: int, phases: int, parts: int) -> int:
    total = 0
    for phase in range(phases):
        for part in numba.prange(parts):
            total += _call_entry(address, words, phase, part, parts)
    return total


@functools.cache
def _parallel_loop() -> Any:
    threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != threads:  # Starting, Numba resets the OpenMP that both share.
        torch.set_num_threads(threads)
    return _cached(functools.partial(numba.njit, parallel=True, nogil=True), _run_phases)


def _run_in_threads(address: int, packed: bytes, phases: int, parts: int) -> int:
    words = ctypes.c_void_p.from_buffer(ctypes.c_char_p(packed)).value
    with _threads_in_use:
        loop, before = _parallel_loop(), numba.get_num_threads()
        numba.set_num_threads(min(parts, numba.config.NUMBA_NUM_THREADS))
        try:
            return loop(address, words, phases, parts)
        finally:
            numba.set_num_threads(before)
