"""The bytes that every method needs for a node and for an edge, fitted to measured peaks.

It reads the peak resident size from /proc, so it needs Linux.
"""

import argparse
import gc
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from benchmarks import harness
from benchmarks.accelerate.timing import AS_WRITTEN
from benchmarks.graphs import mesh, random_graph
from benchmarks.scaling import methods

# Nodes and edges, in multiples of --nodes.
SIZES = [(1, 5), (1, 40), (2, 20), (4, 10), (4, 80)]
# At full size PyG's messages would not fit in memory, and the classifier's search takes long.
SHRINK = 4
# Label propagation changes to multigrid on a mesh of this many times --nodes.
MESH = 20
LARGE = 50_000_000, 1_000_000_000
# glibc then returns every large block at once, so the peak counts only what is in use.
RETURN_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": "65536"}
CAPTION = """\
The peak resident memory of each method, as a constant plus a cost for each node and each edge. They
are fitted by least squares to {count} random graphs of {sizes},
and for PyG and the classifier a quarter of that. The classifier's edges are twice `n_neighbors` for
each point. The peak includes the input, of 264 bytes a node and 16 an edge, and not the libraries,
of about 0.5 GiB. An undirected edge counts twice, as in `edge_index`. The column for a billion
edges extends the fit far beyond what was measured. The last one divides the peak on a square mesh
of {mesh:,} nodes by what the fit predicts for it.

{work}
"""


def status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(method: methods.Method, nodes: int, graph: Callable[[], Tensor]) -> int:
    gc.collect()  # An earlier model may still hold its graph.
    before = status_bytes("VmRSS")
    data = methods.make_data(graph(), nodes, torch.device("cpu"))
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    method(data)
    return status_bytes("VmHWM") - before


def peaks(name: str, form: str, sizes: list[tuple[int, int]]) -> list[int]:
    method = methods.find(name, form)
    # The first call loads libraries and kernels.
    sizes = [sizes[0], *sizes]
    return [peak_bytes(method, size[0], partial(random_graph, *size)) for size in sizes][1:]


def mesh_peak(name: str, side: int) -> int:
    """The second of two calls, as the first loads kernels."""
    return [peak_bytes(methods.find(name), side**2, partial(mesh, side)) for _ in range(2)][1]


def fit(sizes: list[tuple[int, int]], measured: list[int]) -> tuple[np.ndarray, float]:
    """The constant and the bytes of a node and of an edge, and the largest relative error."""
    terms = np.array([(1, *size) for size in sizes]) / np.array(measured)[:, None]
    scale = terms.max(0)
    costs = nnls(terms / scale, np.ones(len(sizes)))[0] / scale
    return costs, np.abs(terms @ costs - 1).max()


def rows(options: argparse.Namespace) -> list[list[str]]:
    results, table = harness.Results("memory", options), []
    runs = {name: (name, AS_WRITTEN, options.nodes) for name in methods.OURS | methods.UNTIMED}
    runs[methods.CLASSIFIER] = methods.CLASSIFIER, AS_WRITTEN, options.nodes // SHRINK
    for name, forms in methods.THEIRS.items():
        unit = options.nodes // SHRINK
        runs |= {f"{name} on {form}": (name, form, unit) for form in forms}
    side = math.isqrt(MESH * options.nodes)
    for label, (name, form, unit) in runs.items():
        if options.only in label:
            sizes = [(unit * nodes, unit * edges) for nodes, edges in SIZES]
            costs, error = fit(sizes, results.get([name, form, sizes], peaks, name, form, sizes))
            on_mesh = ""
            if unit == options.nodes:
                predicted = costs @ (1, side**2, 4 * side * (side - 1))
                on_mesh = f"{results.get([name, side], mesh_peak, name, side) / predicted:.1f}"
            table.append([
                label, f"{costs[1]:,.0f}", f"{costs[2]:,.0f}", f"{costs[0] / 2**20:.0f}",
                f"{error:.0%}", f"{costs @ (1, *LARGE) / 2**30:,.0f}", on_mesh,
            ])  # fmt: skip
    return table


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, default=50_000, help="of the smallest graph")
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    options = parser.parse_args()
    nodes, edges = options.nodes * np.array(SIZES).T
    sizes = f"{nodes.min():,} to {nodes.max():,} nodes and {edges.min():,} to {edges.max():,} edges"
    mesh_nodes = math.isqrt(MESH * options.nodes) ** 2
    print(CAPTION.format(count=len(SIZES), sizes=sizes, mesh=mesh_nodes, work=methods.WORK))
    harness.print_table(
        [
            "Method", "Bytes a node", "Bytes an edge", "Constant (MiB)", "Largest error of the fit",
            f"GiB for {LARGE[0] / 1e6:.0f}M nodes and {LARGE[1] / 1e9:.0f} billion edges",
            "On a mesh",
        ],
        harness.apart(rows, options, environment=RETURN_BLOCKS),
    )  # fmt: skip


if __name__ == "__main__":
    main()
