"""Milliseconds from a graph and its labels to class scores. Run it on an idle machine."""

import statistics
from functools import partial

from benchmarks.harness import Results, argument_parser, figure, print_table, sample_seconds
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


def main() -> None:
    options = argument_parser(__doc__, seeds=3).parse_args()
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
    for name in HOMOPHILOUS + POINT_CLOUDS:
        graph = read_graph(name, options.root, options.device)
        count = 5 * (int(graph.y.max()) + 1)
        times = results.get((name, count, options.seeds), measure, name, count)
        rows.append(
            [name, f"{len(graph.y):,}", f"{graph.edge_index.size(1):,}", *map(figure, times)]
        )
    print_table(["Data", "Nodes", "Edges", *METHODS], rows)


if __name__ == "__main__":
    main()
