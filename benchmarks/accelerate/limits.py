"""The memory of a training step on a very large graph, and the time that first use compiles for."""

import itertools
import resource
import tempfile
import time

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg

from benchmarks import harness
from benchmarks.accelerate.steps import training
from pyg_mer import MERGCN, accelerate

FEATURES, CLASSES = 100, 47
SWEEP = list(itertools.product((32, 64, 128, 256), (1, 4, 8)))


def two_gat_layers() -> torch.nn.Module:
    first, second = pyg.GATConv(FEATURES, 8, heads=8), pyg.GATConv(64, CLASSES)
    call = "x, edge_index -> x"
    return pyg.Sequential("x, edge_index", [(first, call), torch.nn.ELU(), (second, call)])


MODELS = {
    "GCN": lambda: accelerate(pyg.GCN(FEATURES, 64, 2, CLASSES)),
    "GAT": lambda: accelerate(two_gat_layers()),
    "MERGCN": lambda: MERGCN(FEATURES, 64, 2, CLASSES),
}


def large_step(name: str, nodes: int, edges: int) -> list[float]:
    """The seconds of the first and the second step, and the peak of the process in GiB."""
    torch.manual_seed(0)
    x, y = torch.randn(nodes, FEATURES), torch.randint(CLASSES, (nodes,))
    edge_index = torch.randint(nodes, (2, edges))
    step = training(
        MODELS[name](), lambda model: F.cross_entropy(model(x, edge_index)[::10], y[::10])
    )
    seconds = [harness.seconds(step, x.device) for _ in range(2)]
    return [*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]


def sweep() -> float:
    """The seconds by which a first sweep outlasts a second."""
    x, edge_index, times = torch.randn(3000, 32), torch.randint(3000, (2, 20_000)), []
    for _ in range(2):
        start = time.perf_counter()
        for width, heads in SWEEP:
            model = accelerate(pyg.GAT(32, width, 2, heads=heads, dropout=0.5))
            model(x, edge_index).square().mean().backward()
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


def cold_and_warm() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        return [harness.apart(sweep, environment={"NUMBA_CACHE_DIR": folder}) for _ in range(2)]


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, default=2_400_000)
    parser.add_argument("--edges", type=int, default=120_000_000)
    options = parser.parse_args()
    results, size = harness.Results("accelerate-limits", options), (options.nodes, options.edges)
    print(
        f"Two layers of width 64 on a random graph of {size[0]:,} nodes, {size[1]:,} edges, "
        f"{FEATURES} features and {CLASSES} classes, without dropout. GAT and `MERGCN` have "
        "8 heads and then one. The peak is the whole process's, with the input and the libraries.\n"
    )
    rows = [
        [
            name,
            *map(harness.figure, results.get([name, size], harness.apart, large_step, name, *size)),
        ]
        for name in MODELS
    ]
    harness.print_table(["Model", "First step (s)", "Later step (s)", "Peak (GiB)"], rows)
    print(
        "## First use\n\nOne step of PyG's `GAT` for each of the widths 32, 64, 128 and 256 with "
        "1, 4 and 8 heads. The figures are what a process's first sweep takes beyond its second.\n"
    )
    seconds = results.get(["sweep", SWEEP], cold_and_warm)
    harness.print_table(
        ["Empty disk cache (s)", "Full disk cache (s)"], [map(harness.figure, seconds)]
    )


if __name__ == "__main__":
    main()
