"""Dropout for features and weights that may be sparse."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_mer.compat import is_plain, is_watched, may_run_again
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import (
    Compressed,
    Fixed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    precision,
    share,
    share_rows,
    use_kernel,
)
from pyg_mer.kernels.primitive import choice
from pyg_mer.kernels.vector import SPLITMIX, full, if_greater, load, store, uniform
from pyg_mer.sparse import SparseMatrix
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.features import as_features, without_zeros

Dropped = TypeVar("Dropped", Tensor, SparseMatrix)
LANES = 32


def dropout(x: Dropped, p: float, training: bool) -> Dropped:
    """Drops elements of a tensor, or the stored entries of a sparse matrix."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseMatrix):
        return x.with_values(dropout(x.values, p, training))
    readable = x.dtype in (torch.float32, torch.float64, torch.bfloat16) and x.is_cpu
    if is_watched() or not (readable and is_plain(x)) or p == 1 or x.numel() < LANES:
        return torch.nn.functional.dropout(x, p)
    # torch's CPU generator would take half of a training step. It seeds a far faster one.
    return _SeededDropout.apply(x, float(p), _seed())


def _seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def dropout_as_if_dense(x: SparseMatrix, p: float) -> SparseMatrix:
    """Draws what `dropout` would draw for the dense tensor. No gradient passes."""
    return x.with_values(
        _dropped_entries(x.pattern.by_row, x.values, x.shape[1], float(p), _seed())
    )


class _SeededDropout(torch.autograd.Function):
    """It is its own gradient, and finds its mask again from the seed rather than storing it."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, p: float, seed: int) -> Tensor:
        ctx.arguments, ctx.kernel = (p, seed), choice.kernel
        return _dropped(values, p, seed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if not is_plain(grad):
            return _dropped.portable(grad, *ctx.arguments), None, None
        with use_kernel(ctx.kernel):
            return _SeededDropout.apply(grad, *ctx.arguments), None, None


@Primitive
def _dropped(values: Tensor, p: float, seed: int) -> Tensor:
    """Dropout by the draws of `vector.uniform`.

    Every kernel must draw alike, since checkpointing may repeat a call under another `use_kernel`.
    """
    state = torch.arange(seed, seed + values.numel(), device=values.device).view(values.shape)
    return _dropped_by(state, values, p)


def _dropped_by(state: Tensor, values: Tensor, p: float) -> Tensor:
    for factor, shift in SPLITMIX:
        state *= factor - 2**64  # torch computes in signed integers, and shifts their sign along.
        top = (state >> shift) & (2 ** (64 - shift) - 1)
        state ^= top
    kept = top.to(precision(values.dtype)) * 2**-24 >= p
    return values * (kept.to(precision(values.dtype)) / (1 - p)).to(values.dtype)


@Kernel
def _drop(
    job: Job, values: Pointer, out: Pointer, size: int, seed: int, p: float, lanes: int
) -> None:
    first, last = share(job, -(-size // lanes))
    chance = full(values, p, lanes)
    for block in range(first, last):
        start = min(block * lanes, size - lanes)
        kept = if_greater(chance, uniform(chance, seed + start), 0.0, 1 / (1 - p))
        store(out, start, load(values, start, lanes) * kept)


@_dropped.numba
def _dropped_compiled(values: Tensor, p: float, seed: int) -> Tensor:
    size, out = values.numel(), empty(values.shape, values.dtype)
    _drop(count_parts(size // 2), values, out, size, seed, p, Fixed(LANES))
    return out


@Primitive
def _dropped_entries(rows: Compressed, values: Tensor, width: int, p: float, seed: int) -> Tensor:
    return _dropped_by(rows.groups().long() * width + rows.other + seed, values, p)


@Kernel
def _drop_entries(
    job: Job, ptr: Pointer, col: Pointer, values: Pointer, out: Pointer, rows: int, width: int,
    seed: int, p: float,
) -> None:  # fmt: skip
    first, last = share_rows(job, ptr, rows)
    chance = full(values, p, 1)
    for row in range(first, last):
        for entry in range(ptr[row], ptr[row + 1]):
            drawn = uniform(chance, seed + row * width + col[entry])
            store(out, entry, load(values, entry, 1) * if_greater(chance, drawn, 0.0, 1 / (1 - p)))


@_dropped_entries.numba
def _dropped_entries_compiled(
    rows: Compressed, values: Tensor, width: int, p: float, seed: int
) -> Tensor:
    out = empty(values.shape, values.dtype)
    _drop_entries(count_parts(2 * len(out)), *rows[:2], values, out, rows.size, width, seed, p)
    return out


class Dropout(torch.nn.Dropout):
    """Dropout of a dense tensor on the named kernel."""

    def __init__(self, p: float, kernel: str = "auto") -> None:
        super().__init__(p)
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        with use_kernel(self.kernel):
            return dropout(x, self.p, self.training)


class InputDropout(Dropout):
    """Drops single features, and whole `rows`. It spends nothing on zeros if they are many."""

    def __init__(self, p: float, rows: float = 0.0, kernel: str = "auto") -> None:
        super().__init__(p, kernel)
        self.rows = rows
        self._cache = ContentCache()

    def forward(self, x: Adjacency) -> Any:
        with use_kernel(self.kernel):
            features: Any = as_features(x, self._cache)
            if not self.training or self.p == self.rows == 0:
                return features
            # Under checkpointing only one of the two runs may see that `x` needs a gradient.
            features = features if may_run_again() else without_zeros(features, self._cache)
            if self.rows > 0:
                ones = torch.ones(features.shape[:-1], dtype=features.dtype, device=features.device)
                kept = dropout(ones, self.rows, True)
                sparse = isinstance(features, SparseMatrix)
                features = features.scaled(kept) if sparse else features * kept[..., None]
            return dropout(features, self.p, True)
