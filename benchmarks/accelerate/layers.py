"""Time and memory of each kind of accelerated layer, beside PyG's on its best input."""

import argparse
import gc
from collections.abc import Callable
from functools import partial

import torch
import torch_geometric.nn as pyg

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.accelerate.timing import AS_WRITTEN, OURS, Figures, Step
from pyg_mer import accelerate

GRAPHS = {"PubMed": "20k nodes, 89k edges", "Computers": "14k nodes, 492k edges"}
LAYERS: dict[str, Callable[..., torch.nn.Module]] = {
    "GCNConv": partial(pyg.GCNConv, 64, 64),
    "SAGEConv, mean": partial(pyg.SAGEConv, 64, 64),
    "SAGEConv, max": partial(pyg.SAGEConv, 64, 64, "max"),
    "GINConv": lambda: pyg.GINConv(pyg.MLP([64, 64, 64], norm=None)),
    "APPNP, 10 steps": partial(pyg.APPNP, 10, 0.1),
    "GATConv": partial(pyg.GATConv, 64, 8, 8),
    "GATv2Conv": partial(pyg.GATv2Conv, 64, 8, 8),
    "TransformerConv": partial(pyg.TransformerConv, 64, 8, 8),
    "GINEConv": lambda: pyg.GINEConv(pyg.MLP([64, 64, 64], norm=None), edge_dim=4),
    "RGCNConv, 20 relations": partial(pyg.RGCNConv, 64, 64, 20),
}
CAPTION = """\
One layer of width 64, forward and backward, on the edges of PubMed and Computers. Attention has 8
heads, and GIN two linear maps. Ours gets a plain `edge_index`, and so does PyG for the memory.
For the time PyG gets the fastest of `edge_index`, a CSR matrix and a `SparseTensor`, with GCN's
weights cached. The allocator keeps large blocks, which makes PyG up to four times as fast. Memory
is the peak of the first two steps, with all that a layer keeps.
"""


def set_ups(name: str, graph: str, options: argparse.Namespace) -> dict[str, Callable[[], Step]]:
    data = harness.load(graph, options.root)[0].to(options.device)
    x, upstream = torch.randn(2, data.num_nodes, 64, device=options.device).unbind()
    x, edges, normalises = x.requires_grad_(), data.num_edges, name.startswith(("GCN", "APPNP"))
    extra = [torch.randn(edges, 4)] * ("GINE" in name) + [torch.arange(edges) % 20] * (
        "RGCN" in name
    )
    extra = [each.to(options.device) for each in extra]

    def step(make: Callable[[], torch.nn.Module], given: object) -> Step:
        layer = make().to(options.device)
        wanted = [x, *layer.parameters()]
        return lambda: torch.autograd.grad(layer(x, given, *extra), wanted, upstream)

    make = LAYERS[name]
    ways = {
        OURS: partial(step, lambda: accelerate(make()), data.edge_index),
        AS_WRITTEN: partial(
            step, partial(make, cached=True) if normalises else make, data.edge_index
        ),
    }
    on_matrix = partial(make, normalize=False, add_self_loops=False) if normalises else make
    matrices = {} if extra else timing.matrices(data.edge_index, data.num_nodes, normalises)
    return ways | {form: partial(step, on_matrix, matrix) for form, matrix in matrices.items()}


def measure(name: str, graph: str, options: argparse.Namespace) -> dict[str, Figures]:
    ways, memory = set_ups(name, graph, options), {}
    for way in OURS, AS_WRITTEN:
        gc.collect()  # An earlier layer would share what it keeps.
        memory[way] = max(harness.peaks_of_steps(ways[way], 1, options.device))
    times = timing.milliseconds({way: make() for way, make in ways.items()}, options.device)
    return {"ms": times, "MiB": memory}


def rows(graph: str, options: argparse.Namespace) -> list[list[str]]:
    results, table = harness.Results("accelerate-layers", options), []
    for name in options.layers:
        found = results.get([name, graph, torch.get_num_threads()], measure, name, graph, options)
        times, memory, peer = found["ms"], found["MiB"], timing.fastest_peer(found["ms"])
        table.append([
            name, harness.figure(times[OURS]), harness.with_ratio(times[peer], times[OURS]), peer,
            harness.figure(memory[OURS]), harness.with_ratio(memory[AS_WRITTEN], memory[OURS]),
        ])  # fmt: skip
    return table


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    options = parser.parse_args()
    print(CAPTION)
    for graph, size in GRAPHS.items():
        header = [size, "Ours (ms)", "PyG (ms)", "Its input", "Ours (MiB)", "PyG (MiB)"]
        harness.print_table(header, timing.apart(True, rows, graph, options))


if __name__ == "__main__":
    main()
