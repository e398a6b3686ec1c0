"""Times one task each."""

import argparse
import resource
import statistics
import sys
import time
from functools import partial

import torch
from torch_geometric.utils import grid, to_undirected

from benchmarks.harness import load, median_seconds, sample_seconds, seconds
from benchmarks.propagation.data import Graph, distorted_digits, read_graph
from benchmarks.propagation.methods import ours, poisson, pyg, spreading
from benchmarks.propagation.protocol import draw_labels
from pyg_mer import ImbalancedLabelPropagation, knn_affinity

MESH_LABELS, CLASSES, FEATURES = 20, 10, 64
METHODS = {
    "`gamma=0.2`": partial(ours, gamma=0.2),
    "Defaults": ours,
    "PyG": partial(pyg, csr=False),
    "PyG, CSR given": pyg,
    "`LabelSpreading`": spreading,
    "Poisson": poisson,
}


def graph_alone(name: str, options: argparse.Namespace) -> list[float]:
    """The numbers of nodes and edges, and then each method's milliseconds."""
    graph = read_graph(name, options.root, options.device)
    times: dict[str, list[float]] = {method: [] for method in METHODS}
    # The methods take turns, so that a slow spell affects all. The first round warms up.
    for seed in (0, *range(options.seeds)):
        nodes = draw_labels(graph.y, 5 * (int(graph.y.max()) + 1), seed)
        for method, run in METHODS.items():
            sample = sample_seconds(partial(run, graph, nodes), options.device, 0.05)
            times[method].append(1000 * statistics.median(sample))
    medians = (statistics.median(values[1:]) for values in times.values())
    return [len(graph.y), graph.edge_index.size(1), *medians]


def graphs_alone(names: list[str], options: argparse.Namespace) -> list[list[float]]:
    return [graph_alone(name, options) for name in names]


def with_features(name: str, options: argparse.Namespace) -> float:
    data = load(name, options.root)[0].to(options.device)
    work = partial(ImbalancedLabelPropagation(), data.y, data.edge_index, data.train_mask, x=data.x)
    return median_seconds(work, options.device, 3)


def mesh(side: int, options: argparse.Namespace) -> list[float]:
    """Median seconds, and the mean percentage of predictions that renumbering the nodes changes."""
    y = (torch.arange(side**2) % side < side // 3).long().to(options.device)
    graph, times, changed = Graph(y, grid(side, side)[0].to(y.device), None), [], []
    for seed in range(options.seeds):
        nodes = draw_labels(y, MESH_LABELS, seed)
        order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed)).to(y.device)
        place, found = order.argsort(), ours(graph, nodes).argmax(1)
        moved = ours(Graph(y[order], place[graph.edge_index], None), place[nodes])
        changed.append(100 * float((moved[place].argmax(1) != found).float().mean()))
        times.append(seconds(partial(ours, graph, nodes), options.device))
    return [statistics.median(times), statistics.mean(changed)]


def large_graph(size: int, threads: int) -> list[float]:
    """Seconds, the GiB of the process at its peak, and the accuracy. It needs its own process."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    for nodes in 10_000, size:  # The first call compiles the kernels.
        y, source = torch.arange(nodes) % CLASSES, torch.randint(nodes, (5 * nodes,))
        target = torch.randint_like(source, nodes)
        target += (y[source] - y[target]) * (torch.rand(len(source)) < 0.6)
        edge_index = to_undirected(torch.stack([source, target]))
        x, mask = torch.randn(nodes, FEATURES), torch.rand(nodes) < 0.1
        x[torch.arange(nodes), y] += 1
        start = time.perf_counter()
        found = ImbalancedLabelPropagation(progress=False)(y, edge_index, mask, x=x)
        taken = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    right = (found.argmax(1) == y)[~mask].float().mean()
    return [taken, peak / 2 ** (30 if sys.platform == "darwin" else 20), 100 * float(right)]


def neighbor_search(approximate: bool, options: argparse.Namespace) -> float:
    x = distorted_digits(options.points, options.root)[0].to(options.device)
    knn_affinity(x[:2000], approximate=approximate)  # The first call compiles and imports.
    return seconds(partial(knn_affinity, x, approximate=approximate), options.device)
