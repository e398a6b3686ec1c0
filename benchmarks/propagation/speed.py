"""Milliseconds from a graph and its labels to predicted classes. Run it on an idle machine."""

import statistics
from functools import partial

from benchmarks.harness import Results, argument_parser, print_table, sample_seconds
from benchmarks.propagation.data import HOMOPHILOUS, POINT_CLOUDS, read_graph
from benchmarks.propagation.methods import ours, poisson, pyg, spreading
from benchmarks.propagation.protocol import draw_labels

METHODS = {
    "`gamma=0.2`": partial(ours, gamma=0.2),
    "Defaults": ours,
    "PyG": partial(pyg, csr=False),
    "PyG, CSR given": pyg,
    "`LabelSpreading`": spreading,
    "Poisson": poisson,
}
SWEPT = ("PubMed", "Computers")


def main() -> None:
    options = argument_parser(__doc__, seeds=5).parse_args()
    results = Results("propagation-speed", options)

    def measure(name: str, count: int) -> list[float]:
        graph = read_graph(name, options.root, options.device)
        times: dict[str, list[float]] = {method: [] for method in METHODS}
        # The methods take turns, so that a slow spell affects all. The first round warms up.
        for seed in (0, *range(options.seeds)):
            nodes = draw_labels(graph.y, count, seed)
            for method, run in METHODS.items():
                sample = sample_seconds(partial(run, graph, nodes), options.device, 0.05)
                times[method].append(1000 * statistics.median(sample))
        return [statistics.median(values[1:]) for values in times.values()]

    rows = []
    for name in dict.fromkeys(SWEPT + HOMOPHILOUS + POINT_CLOUDS):
        graph = read_graph(name, options.root, options.device)
        for per_class in (2, 5, 20) if name in SWEPT else (5,):
            count = per_class * (int(graph.y.max()) + 1)
            times = results.get((name, count, options.seeds), measure, name, count)
            size = (f"{len(graph.y):,}", f"{graph.edge_index.size(1):,}")
            figures = (f"{time:.0f}" for time in times)
            rows.append([name, *size, count, *figures, f"{times[-1] / times[0]:.1f}"])
    print_table(["Data", "Nodes", "Edges", "Labels", *METHODS, "Poisson / `gamma=0.2`"], rows)


if __name__ == "__main__":
    main()
