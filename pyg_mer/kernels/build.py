"""Compiles kernels, and keeps them on disk.

A kernel is compiled as a serial C function, and one parallel loop calls whichever it is given. A
parallel build of each would take several times as long, and could not run in a forked process.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

_ELEMENTS = {
    torch.float64: types.float64,
    torch.float32: types.float32,
    torch.bfloat16: types.uint16,
    torch.int64: types.int64,
    torch.int32: types.int32,
}
_DIGITS = 16  # of a checksum
_I64 = ir.IntType(64)
_ENTRY = types.int64(types.voidptr, types.int64, types.int64, types.int64, types.int64)
# Numba keys its cache by a pickle of the closure, which is stable for text but not for functions.
_sources: dict[str, tuple[Any, types.Tuple]] = {}


class Fixed(int):
    """An argument that is a constant of the compilation, as the length of a vector must be."""


class Job(NamedTuple):
    """One of `parts` shares of the work. All parts finish a phase before any starts the next."""

    phase: int
    part: int
    parts: int


def build_entry(jitted: Any, kinds: tuple[Any, ...]) -> Any:
    """The C function that unpacks arguments of these kinds, and runs some phases of one part."""
    function = jitted.py_func
    description = f"{function.__name__} {kinds} {_source_digest(inspect.getfile(function))}"
    _sources[description] = jitted, types.Tuple([_numba_type(kind) for kind in kinds])

    def entry(words: Any, first_phase: int, phases: int, part: int, parts: int) -> int:
        total = 0
        for phase in range(first_phase, first_phase + phases):
            total += _call_kernel(description, Job(phase, part, parts), words)
        return total

    # Builds that shared a name would share files, which two processes could then mix up.
    entry.__qualname__ = f"{function.__name__}_{_digest(description.encode())}"
    return compile_cached(functools.partial(numba.cfunc, _ENTRY), entry)


def _numba_type(kind: Any) -> types.Type:
    if isinstance(kind, Fixed):
        return types.IntegerLiteral(int(kind))
    if isinstance(kind, torch.dtype):
        return types.CPointer(_ELEMENTS[kind])
    return types.float64 if kind is float else types.int64


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


@functools.cache
def _source_digest(file: str) -> str:
    """Numba notices changes only to the file of a cached function, not to those that it calls."""
    paths = [Path(file), *sorted(Path(__file__).parent.glob("*.py"))]
    return _digest(b"".join(map(Path.read_bytes, paths)))


def compile_cached(decorator: Callable[..., Any], function: Callable[..., int]) -> Any:
    """Compiles through the disk cache. Damaged files are replaced, and an unusable cache left out.

    Numba would run whatever machine code a file holds. So each file ends in a checksum here, which
    unpickling ignores.
    """
    try:
        folder, pattern = Path(FunctionCache(function).cache_path), f"*.{function.__qualname__}-*"
        for path in _without_checksum(folder, pattern):
            path.unlink()
        compiled = decorator(cache=True)(function)
    except (OSError, RuntimeError):  # Numba raises the latter if it can write to no folder.
        return decorator(cache=False)(function)
    with suppress(OSError):
        for path, content in _without_checksum(folder, pattern).items():
            with path.open("r+b") as file:  # Appending would create a file that was just deleted.
                file.seek(len(content))
                file.write(_digest(content).encode())
    return compiled


def _without_checksum(folder: Path, pattern: str) -> dict[Path, bytes]:
    files = {path: path.read_bytes() for path in folder.glob(f"{pattern}.nb[ci]")}
    return {
        path: content
        for path, content in files.items()
        if content[-_DIGITS:] != _digest(content[:-_DIGITS]).encode()
    }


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
