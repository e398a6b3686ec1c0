"""Compares values and gradients, in float32 and under autocast, with PyG's in float64."""

import argparse
import itertools
from functools import partial

import torch
from torch import Tensor

from benchmarks.gpu import layers, log
from benchmarks.graphs import random_graph
from pyg_mer import use_kernel

# Heads, channels, and whether edges repeat. Odd widths leave rows off the 16-byte bounds.
SHAPES = [(3, 5, False), (8, 8, True), (8, 8, False), (1, 1, False), (2, 130, False)]
# Without and with autocast. Rounding may decide a maximum or a kink, so norms are compared.
TOLERANCES = 1e-3, 0.1


def results(
    layer: torch.nn.Module, x: Tensor, graph: list[Tensor], upstream: Tensor, half: bool = False
) -> list[Tensor]:
    given = [each.to(x.dtype) if each.is_floating_point() else each for each in graph]
    with torch.autocast(x.device.type, torch.bfloat16, half):
        out = layer(x.requires_grad_(), *given)
    grads = torch.autograd.grad(out, [x, *layer.parameters()], upstream.to(out.dtype))
    return [out.detach(), grads[0], torch.cat([each.flatten() for each in grads[1:]])]


def check(
    kind: str,
    shape: tuple[int, int, bool],
    kernel: str,
    options: argparse.Namespace,
    half: bool = False,
) -> dict:
    (heads, channels, repeats), device = shape, options.device
    nodes, edges = (12, 40) if options.toy else (20_000, 300_000)
    torch.manual_seed(0)
    index = random_graph(nodes - 3, edges, hubs=True).to(device)  # The last nodes are isolated.
    index = torch.cat([index, index[:, ::7]], dim=1) if repeats else index.unique(dim=1)
    graph, width = layers.edge_arguments(kind, index), heads * channels + 2
    x, upstream = (torch.randn(nodes, n, device=device) for n in (width, heads * channels))
    layer = layers.ours(kind, width, heads, channels).to(device)
    # The allocator hands this memory out again, which shows any result that is not written whole.
    torch.cuda.empty_cache()
    sizes = [4 * edges * width, *[min(edges, 2**17)] * 64]  # It has a pool for small blocks too.
    blocks = [torch.full((size,), torch.nan, device=device) for size in sizes]
    del blocks
    with use_kernel(kernel):
        found = results(layer, x, graph, upstream, half)
    if kind == "SERWConv":  # Its reference is its own run on the CPU.
        given = x.detach().double().cpu(), [index.cpu()], upstream.cpu()
        expected = results(layer.double().cpu(), *given)
    else:
        theirs = layers.pygs(kind, width, heads, channels).to(device)
        theirs.load_state_dict(layer.state_dict())
        expected = results(theirs.double(), x.detach().double(), graph, upstream)
    errors = [(a.to(b) - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    error = float(torch.stack(errors).max())
    if not error < TOLERANCES[half]:
        raise AssertionError(f"The relative error is {error:.1e}.")
    return {"relative error": error}


def main() -> None:
    options = log.read_options(__doc__)
    runs = [(shape, False) for shape in SHAPES[: 2 if options.toy else None]] + [(SHAPES[2], True)]
    for kernel, (shape, half), kind in itertools.product(options.ways, runs, layers.KINDS):
        size = f"{shape[0]} x {shape[1]}" + " with repeats" * shape[2] + " under autocast" * half
        work = partial(check, kind, shape, kernel, options, half)
        log.record(options, "values", work, name=kind, size=size, way=kernel)


if __name__ == "__main__":
    main()
