"""Times one task each."""

import argparse
import statistics
from functools import partial

from benchmarks.harness import load, median_seconds, sample_seconds, seconds
from benchmarks.propagation.data import distorted_digits, read_graph
from benchmarks.propagation.methods import ours, poisson, pyg, spreading
from benchmarks.propagation.protocol import draw_labels
from pyg_mer import ImbalancedLabelPropagation, knn_affinity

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


def with_features(name: str, options: argparse.Namespace) -> float:
    data = load(name, options.root)[0].to(options.device)
    work = partial(ImbalancedLabelPropagation(), data.y, data.edge_index, data.train_mask, x=data.x)
    return median_seconds(work, options.device, 3)


def neighbor_search(approximate: bool, options: argparse.Namespace) -> float:
    x = distorted_digits(options.points, options.root)[0].to(options.device)
    knn_affinity(x[:2000], approximate=approximate)  # The first call compiles and imports.
    return seconds(partial(knn_affinity, x, approximate=approximate), options.device)
