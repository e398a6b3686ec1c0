"""How the time of every method grows with the size of a random graph, and of a mesh."""

import argparse
import math
from functools import partial
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
import numpy as np
import torch

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.accelerate.timing import AS_WRITTEN
from benchmarks.graphs import mesh, random_graph
from benchmarks.scaling import methods

RANDOM, MESH = "Random graphs with 20 edges a node", "Square meshes"
# Beyond this, the messages of PyG's layers take tens of GiB.
MOST_NODES_FOR_PYG = 100_000
# A run that takes longer than this is not repeated.
LONG_SECONDS = 20
CAPTION = f"""\
Seconds of a run of each method, after one to warm up unless that took over {LONG_SECONDS} s.
"Growth" is the power of the number of nodes that the time follows between the two largest sizes
that ran: 1 is linear. Labels and attributes are random.

{methods.WORK}

Our rows and those "as written" have glibc's default allocator. "At its best", PyG has one that
keeps large blocks, and the fastest form of the graph, whose making is timed. PyG runs up to
{MOST_NODES_FOR_PYG:,} nodes. [Memory](memory.md) has a page of its own.
"""
Table = dict[str, list[float]]


def seconds(name: str, form: str, kind: str, nodes: int, device: torch.device) -> float:
    side = math.isqrt(nodes)
    graph = (mesh(side), side**2) if kind == MESH else (random_graph(nodes, 20 * nodes), nodes)
    torch.manual_seed(0)
    work = partial(methods.find(name, form), methods.make_data(*graph, device))
    first = harness.seconds(work, device)  # It may load libraries and compile kernels.
    return first if first > LONG_SECONDS else median(harness.sample_seconds(work, device, 0.5))


def table(kind: str, options: argparse.Namespace, at_its_best: bool) -> Table:
    results, threads = harness.Results("scaling", options), torch.get_num_threads()

    def cell(name: str, form: str, nodes: int) -> float:
        key = [name, form, kind, nodes]
        return results.get([*key, at_its_best, threads], seconds, *key, options.device)

    ours = () if at_its_best else methods.OURS
    rows = {name: [cell(name, AS_WRITTEN, nodes) for nodes in options.nodes] for name in ours}
    for name, forms in methods.THEIRS.items():
        rows[f"{name} {'at its best' if at_its_best else 'as written'}"] = [
            min(cell(name, form, nodes) for form in (forms if at_its_best else [AS_WRITTEN]))
            for nodes in options.nodes
            if nodes <= MOST_NODES_FOR_PYG
        ]
    return rows


def cells(sizes: list[int], times: list[float]) -> list[str]:
    powers = np.diff(np.log(times)) / np.diff(np.log(sizes[: len(times)]))
    missing = [""] * (len(sizes) - len(times))
    return [
        *(f"{each:.3g}" for each in times),
        *missing,
        f"{powers[-1]:.2f}" if len(powers) else "",
    ]


def plot(sizes: list[int], tables: dict[str, Table], path: Path) -> None:
    figure, axes = plt.subplots(1, len(tables), figsize=(11, 4), layout="constrained", sharey=True)
    for axis, (kind, rows) in zip(axes, tables.items(), strict=True):
        for name, times in rows.items():
            style = "o-" if name in methods.OURS else "x--"
            axis.loglog(sizes[: len(times)], times, style, label=name.replace("`", ""))
        axis.set(xlabel="Nodes", title=kind)
    axes[0].set(ylabel="Seconds")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options, tables = parser.parse_args(), {}
    print(CAPTION)
    for kind in RANDOM, MESH:
        usual, best = (timing.apart(keep, table, kind, options, keep) for keep in (False, True))
        tables[kind] = usual | best
        harness.print_table(
            [kind, *(f"{nodes:,} nodes" for nodes in options.nodes), "Growth"],
            [[name, *cells(options.nodes, times)] for name, times in tables[kind].items()],
        )
    if options.plot:
        plot(options.nodes, tables, options.plot)


if __name__ == "__main__":
    main()
