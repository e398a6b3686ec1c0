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
CAPTION = f"""\
One layer of width 64, forward and backward, on the edges of PubMed and Computers. Attention has 8
heads, and GIN two linear maps. Ours gets a plain `edge_index`. Memory is the peak of the first two
steps on `edge_index`, with all that a layer keeps.

{timing.PYGS_CASES}"""


def set_ups(
    name: str, graph: str, options: argparse.Namespace, at_its_best: bool = True
) -> dict[str, Callable[[], Step]]:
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
    cached = partial(make, cached=True) if normalises and at_its_best else make
    ways = {
        OURS: partial(step, lambda: accelerate(make()), data.edge_index),
        AS_WRITTEN: partial(step, cached, data.edge_index),
    }
    if extra or not at_its_best:
        return ways
    on_matrix = partial(make, normalize=False, add_self_loops=False) if normalises else make
    matrices = timing.matrices(data.edge_index, data.num_nodes, normalises)
    return ways | {form: partial(step, on_matrix, matrix) for form, matrix in matrices.items()}


def milliseconds(name: str, graph: str, options: argparse.Namespace, at_its_best: bool) -> Figures:
    ways = set_ups(name, graph, options, at_its_best)
    return timing.milliseconds({way: make() for way, make in ways.items()}, options.device)


def mebibytes(name: str, graph: str, options: argparse.Namespace) -> Figures:
    memory = {}
    for way, set_up in set_ups(name, graph, options, at_its_best=False).items():
        gc.collect()  # An earlier layer would share what it keeps.
        memory[way] = max(harness.peaks_of_steps(set_up, 1, options.device))
    return memory


def all_milliseconds(graph: str, options: argparse.Namespace, at_its_best: bool) -> list[Figures]:
    results, threads = harness.Results("accelerate-layers", options), torch.get_num_threads()
    keys = [(name, graph, at_its_best, threads) for name in options.layers]
    return [results.get(key, milliseconds, key[0], graph, options, at_its_best) for key in keys]


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    options = parser.parse_args()
    results = harness.Results("accelerate-layers", options)
    print(CAPTION)
    for graph, size in GRAPHS.items():
        runs = [
            timing.apart(keep, all_milliseconds, graph, options, keep) for keep in (False, True)
        ]
        rows = []
        for name, usual, kept in zip(options.layers, *runs, strict=True):
            memory = results.get([name, graph, "MiB"], mebibytes, name, graph, options)
            rows.append([
                name, *timing.beside_pyg(usual, kept), harness.figure(memory[OURS]),
                harness.with_ratio(memory[AS_WRITTEN], memory[OURS]),
            ])  # fmt: skip
        harness.print_table([f"{size} (ms)", *timing.COLUMNS, "Ours (MiB)", "PyG (MiB)"], rows)


if __name__ == "__main__":
    main()
