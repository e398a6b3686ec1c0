"""Times layers and whole training steps, each beside eager PyG in the same process.

A way is "default", a kernel's name, or "compiled" for PyG under `torch.compile`.
"""

import argparse
import gc
import itertools
import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from benchmarks import harness
from benchmarks.gpu import layers, log
from benchmarks.graphs import random_graph
from pyg_mer import MERGCN, accelerate, use_kernel


class Size(NamedTuple):
    nodes: int
    edges: int
    new_graphs: bool = False
    repeats: bool = False


SIZES = {
    "10M edges": Size(500_000, 10_000_000),
    "1M edges": Size(50_000, 1_000_000),
    "1M, repeats": Size(50_000, 1_000_000, repeats=True),
    "90k edges": Size(20_000, 90_000),
    "batches": Size(4_000, 8_000, new_graphs=True),
}
TOY_NODES, TOY_EDGES, WIDTH, CLASSES = 4, 8, 64, 16
MODELS = {"GAT": pyg.GAT, "GCN": pyg.GCN, "GraphSAGE": pyg.GraphSAGE, "MERGCN": pyg.GAT}
PEERS = {"SERWConv": "GATConv", "MERGCN": "GAT"}
# What decides the default comes first, since the time may run out.
JOBS = [
    *itertools.product(layers.KINDS[:3], ["10M edges", "1M edges"]),
    *itertools.product(MODELS, ["1M edges", "batches"]),
    *itertools.product(layers.KINDS[3:], ["10M edges"]),
    *itertools.product([*layers.KINDS[:3], "GCN", "GAT"], ["90k edges"]),
    *itertools.product(["GAT", "GCN"], ["10M edges", "1M, repeats"]),
]


@cache
def graphs(size: Size, device: torch.device) -> list[Tensor]:
    seeds = range(8 if size.new_graphs else 1)  # More than a layer remembers.
    made = (random_graph(*size[:2], hubs=not size.new_graphs, seed=seed) for seed in seeds)
    return [each.to(device) if size.repeats else each.to(device).unique(dim=1) for each in made]


def build(name: str, fast: bool, width: int) -> torch.nn.Module:
    heads = min(width, 8)
    if name not in MODELS:
        return (layers.ours if fast else layers.pygs)(name, width, heads, width // heads)
    settings = {"dropout": 0.5} | ({"heads": heads} if MODELS[name] is pyg.GAT else {})
    kind = MERGCN if fast and name == "MERGCN" else MODELS[name]
    model = kind(width, width, 3, CLASSES, **settings)
    return accelerate(model) if fast and kind is not MERGCN else model


def set_up(name: str, size: Size, way: str, half: bool, options: argparse.Namespace) -> Callable:
    device, width = options.device, 2 if options.toy else WIDTH
    module = build(name, way not in ("PyG", "compiled"), width).to(device)
    if way == "compiled":
        torch.compiler.reset()
        module.compile(dynamic=size.new_graphs, backend="eager" if options.toy else "inductor")
    x = torch.randn(size.nodes, width, device=device, requires_grad=name not in MODELS)
    y, optimizer = (
        torch.randint_like(x[:, 0], CLASSES).long(),
        torch.optim.Adam(module.parameters()),
    )
    stream = itertools.cycle([layers.edge_arguments(name, each) for each in graphs(size, device)])

    def step() -> None:
        edge_index, *rest = next(stream)
        kernel = way if way in ("torch", "triton") else "auto"
        with use_kernel(kernel), torch.autocast(device.type, torch.bfloat16, half):
            out = module(x, edge_index.detach(), *rest)  # A layer keeps the graphs that live on.
        if name in MODELS:
            optimizer.zero_grad()
            F.cross_entropy(out.float(), y).backward()
            optimizer.step()
        else:
            torch.autograd.grad(out, [x, *module.parameters()], out.detach())

    return step


def time_and_memory(make: Callable, options: argparse.Namespace) -> tuple[float, float]:
    """The milliseconds of a step, and the peak in MiB with all that the model keeps."""
    gc.collect()
    made: list[Callable] = []
    peak = harness.peaks_of_steps(lambda: made.append(make()) or made[0], 1, options.device)[1]
    # As in training, the host runs ahead of the GPU for several steps.
    count, total = (1, 0.0) if options.toy else (4, 0.1)
    times = harness.sample_seconds(lambda: [made[0]() for _ in range(count)], options.device, total)
    return 1e3 * statistics.median(times) / count, peak


def main() -> None:
    options = log.read_options(__doc__)

    @cache
    def measure(name: str, label: str, way: str, half: bool) -> tuple[float, float]:
        size = SIZES[label]
        size = size._replace(nodes=TOY_NODES, edges=TOY_EDGES) if options.toy else size
        graphs(size, options.device)
        return time_and_memory(partial(set_up, name, size, way, half, options), options)

    def compare(name: str, label: str, way: str, half: bool) -> dict[str, float]:
        peer = PEERS.get(name, name)
        ms, mib = measure(peer if way == "compiled" else name, label, way, half)
        pyg_ms, pyg_mib = measure(peer, label, "PyG", half)
        return {"ms": ms, "PyG's ms": pyg_ms, "MiB": mib, "PyG's MiB": pyg_mib}

    jobs = JOBS
    if options.toy:  # Their sizes are all alike, so each name runs once, and one on batches.
        jobs = [*{name: (name, "1M edges") for name, _ in JOBS}.values(), ("GCN", "batches")]
    for (name, label), half, way in itertools.product(jobs, (False, True), options.ways):
        labels = {
            "name": name,
            "size": label,
            "way": way,
            "dtype": "autocast" if half else "float32",
        }
        log.record(options, "timings", partial(compare, name, label, way, half), **labels)


if __name__ == "__main__":
    main()
