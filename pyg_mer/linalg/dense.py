"""Products of a tall dense matrix.

On AMD processors torch's matrix product leaves AVX-512 unused, and the kernel here is about twice
as fast. Its tile fills most of AVX-512's registers, so every other processor is left to torch.
"""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from pyg_mer.compat import is_plain, is_watched, rounds_float32
from pyg_mer.kernels import (
    Fixed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    share,
)
from pyg_mer.kernels.primitive import kernel_for
from pyg_mer.kernels.vector import (
    full,
    given,
    load,
    load_first,
    prefetch,
    store,
    store_first,
)

# Only AMD's processors have SSE4a.
AVX512_GOES_UNUSED = torch.backends.cpu.get_cpu_capability() == "AVX512" and (
    get_host_cpu_features().get("sse4a", False)
)
FEWEST_MULTIPLICATIONS = 2**21  # Fewer would not pay for the call.
_BLOCK_ROWS = 2**13
# A tile has this many rows. It sums over a panel of the right factor that fits the nearest cache,
# and a panel serves a chunk of rows that fits the next one.
TILE_ROWS, PANEL_TERMS, CHUNK_ROWS = 6, 128, 768


def _suits_kernel(tall: Tensor, other: Tensor, width: int) -> bool:
    return (
        AVX512_GOES_UNUSED
        and not is_watched()
        and tall.numel() * width >= FEWEST_MULTIPLICATIONS
        and tall.dtype == other.dtype == torch.float32
        and (tall.is_cpu and other.is_cpu and is_plain(tall) and is_plain(other))
        and not torch.is_autocast_enabled("cpu")
    )


def linear(x: Tensor, weight: Tensor, add: Tensor | None = None) -> Tensor:
    """`x @ weight.T + add`, where `add` is a bias or is shaped like the result."""
    width = weight.size(0)
    if x.dim() >= weight.dim() == 2 and _suits_kernel(x, weight, width):
        if x.dim() > 2 and (add is None or add.dim() == 1):
            return linear(x.flatten(0, -2), weight, add).unflatten(0, x.shape[:-1])
        fits = add is None or (add.dtype == x.dtype and add.shape in ((width,), (len(x), width)))
        if fits and x.shape[1:] == weight.shape[1:]:  # Otherwise torch broadcasts, or says why not.
            return _Linear.apply(x, weight, add)
    if add is None or add.dim() == 1:
        return torch.nn.functional.linear(x, weight, add)
    return torch.nn.functional.linear(x, weight) + add


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, add: Tensor | None) -> Tensor:
        needed, ctx.adds_one_row = ctx.needs_input_grad, add is not None and add.dim() == 1
        ctx.multiply = _matmul.versions.get(kernel_for(x), _matmul.portable)
        ctx.save_for_backward(x if needed[1] else None, weight if needed[0] else None)
        return ctx.multiply(x, weight.t(), add, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grad.contiguous()
        multiply = (
            ctx.multiply if is_plain(grad) and not torch.is_grad_enabled() else _matmul.portable
        )
        return (
            None if weight is None else multiply(grad, weight, None, False),
            None if x is None else multiply(grad, x, None, True),
            (grad.sum(0) if ctx.adds_one_row else grad) if ctx.needs_input_grad[2] else None,
        )


def full_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` in the dtype of `left`, and with all of its precision."""
    # Changing torch's setting for a moment would change it for the caller's other threads.
    if rounds_float32(left.device):
        return (left.double() @ right.double()).to(left.dtype)
    return linear(left, right.to(left.dtype).T)


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """`left^T right` for tall matrices. Blocks of rows add up in float64, to bound the error."""
    total = left.new_zeros(left.size(1), right.size(1), dtype=torch.float64)
    for ours, theirs in zip(left.split(_BLOCK_ROWS), right.split(_BLOCK_ROWS), strict=True):
        if rounds_float32(left.device):
            total.addmm_(ours.double().T, theirs.double())
        elif _suits_kernel(ours, theirs, theirs.size(1)):
            total += _matmul(ours, theirs, None, True)
        else:
            total += ours.T @ theirs
    return total


@Primitive
def _matmul(left: Tensor, right: Tensor, add: Tensor | None, transposed: bool) -> Tensor:
    """`left @ right + add` for a tall `left`, or `left.T @ right` for two tall ones."""
    out = (left.t() if transposed else left) @ right
    return out if add is None else out + add


@Kernel
def _tiles(
    job: Job, left: Pointer, right: Pointer, add: Pointer, out: Pointer, scratch: Pointer,
    rows: int, terms: int, width: int, add_stride: int, transposed: int, lanes: int,
) -> None:  # fmt: skip
    """The parts share the rows, or if `left` is `transposed` the terms, each into its own `out`."""
    first, last = (0, rows) if transposed else share(job, rows)
    begin, end = share(job, terms) if transposed else (0, terms)
    row_step, term_step = (1, rows) if transposed else (terms, 1)
    own, chunk_rows = (job.part * rows * width, rows) if transposed else (0, CHUNK_ROWS)
    # With few rows, a shorter panel leaves the cache room for them, and prefetching does not pay.
    block = PANEL_TERMS // 2 if rows < PANEL_TERMS else PANEL_TERMS
    panel = job.part * (PANEL_TERMS + TILE_ROWS) * lanes
    tile = panel + PANEL_TERMS * lanes
    for chunk in range(first, last, chunk_rows):
        for start in range(begin, end, block):
            count = min(block, end - start)
            for column in range(0, width, lanes):
                live = width - column
                following = start * width + (column + lanes if live > lanes else count * width)
                for term in range(count):
                    factors = load_first(right, (start + term) * width + column, live, lanes)
                    store(scratch, panel + term * lanes, factors)
                for row in range(chunk, min(chunk + chunk_rows, last), TILE_ROWS):
                    # A tile that reaches past the last row computes that row again.
                    further = min(TILE_ROWS, last - row) - 1
                    for line in range(further + 1):
                        prefetch(out, own + (row + line) * width + column, lanes)
                    a = b = c = d = e = f = full(out, 0.0, lanes)
                    # The sum's many steps leave time to ask for the next panel.
                    later_panel = following + (row - chunk) // TILE_ROWS % (lanes // 16) * 16
                    for term in range(count):
                        factors = load(scratch, panel + term * lanes, lanes)
                        place = row * row_step + (start + term) * term_step
                        if block == PANEL_TERMS:
                            prefetch(right, later_panel + term * width, 1)
                        a += factors * left[place]
                        b += factors * left[place + min(1, further) * row_step]
                        c += factors * left[place + min(2, further) * row_step]
                        d += factors * left[place + min(3, further) * row_step]
                        e += factors * left[place + min(4, further) * row_step]
                        f += factors * left[place + further * row_step]
                    store(scratch, tile, a)
                    store(scratch, tile + lanes, b)
                    store(scratch, tile + 2 * lanes, c)
                    store(scratch, tile + 3 * lanes, d)
                    store(scratch, tile + 4 * lanes, e)
                    store(scratch, tile + 5 * lanes, f)
                    for line in range(further + 1):
                        total = load(scratch, tile + line * lanes, lanes)
                        at = own + (row + line) * width + column
                        if start > begin:
                            total += load_first(out, at, live, lanes)
                        elif given(add):
                            total += load_first(
                                add, (row + line) * add_stride + column, live, lanes
                            )
                        store_first(out, at, live, total)


@_matmul.numba
def _matmul_compiled(left: Tensor, right: Tensor, add: Tensor | None, transposed: bool) -> Tensor:
    # A panel should serve many tiles, unless its few columns would leave most lanes idle.
    narrow = right.size(1) <= TILE_ROWS < left.size(1)
    if transposed and (narrow or 32 < left.size(1) < right.size(1)):
        return _matmul_compiled(right, left, None, True).t()
    (terms, width), rows = right.shape, left.size(int(transposed))
    lanes = 16 if width <= 16 else 32 if width <= 32 else 64
    parts = min(count_parts(rows * terms * width // 16), left.size(0))
    out = empty((parts, rows, width) if transposed and parts > 1 else (rows, width), right.dtype)
    _tiles(
        parts, left, right, right.dtype if add is None else add, out,
        empty((parts, PANEL_TERMS + TILE_ROWS, lanes), right.dtype), rows, terms, width,
        0 if add is None or add.dim() == 1 else width, int(transposed), Fixed(lanes),
    )  # fmt: skip
    return out.sum(0) if out.dim() > 2 else out
