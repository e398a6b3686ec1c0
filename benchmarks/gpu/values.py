"""Compares each layer's values and gradients in float32 with PyG's in float64."""

import argparse
from functools import partial

import torch
from torch import Tensor

from benchmarks.gpu import layers, log
from benchmarks.graphs import random_graph
from pyg_mer import use_kernel

# Heads, channels, and whether edges repeat. Odd widths leave rows off the 16-byte bounds.
SHAPES = [(3, 5, False), (8, 8, True), (1, 1, False), (2, 130, True)]
TOLERANCE = 1e-3  # Rounding may decide a maximum or a kink the other way, so norms are compared.


def results(
    layer: torch.nn.Module, x: Tensor, graph: list[Tensor], upstream: Tensor
) -> list[Tensor]:
    given = [each.to(x.dtype) if each.is_floating_point() else each for each in graph]
    out = layer(x.requires_grad_(), *given)
    grads = torch.autograd.grad(out, [x, *layer.parameters()], upstream.to(x.dtype))
    return [out.detach(), grads[0], torch.cat([each.flatten() for each in grads[1:]])]


def check(
    kind: str, shape: tuple[int, int, bool], kernel: str, options: argparse.Namespace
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
    torch.full((4 * edges, width), torch.nan, device=device)
    with use_kernel(kernel):
        found = results(layer, x, graph, upstream)
    if kind == "SERWConv":  # Its reference is its own run on the CPU.
        given = x.detach().double().cpu(), [index.cpu()], upstream.cpu()
        expected = results(layer.double().cpu(), *given)
    else:
        theirs = layers.pygs(kind, width, heads, channels).to(device)
        theirs.load_state_dict(layer.state_dict())
        expected = results(theirs.double(), x.detach().double(), graph, upstream)
    errors = [(a.to(b) - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    error = float(torch.stack(errors).max())
    if not error < TOLERANCE:
        raise AssertionError(f"The relative error is {error:.1e}.")
    return {"relative error": error}


def main() -> None:
    options = log.read_options(__doc__)
    for kernel in options.ways:
        for shape in SHAPES[: 2 if options.toy else None]:
            for kind in layers.KINDS:
                work, size = (
                    partial(check, kind, shape, kernel, options),
                    f"{shape[0]} x {shape[1]}",
                )
                log.record(options, "values", work, name=kind, size=size, way=kernel)


if __name__ == "__main__":
    main()
