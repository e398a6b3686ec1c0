"""The time of label propagation and of the neighbour search. Run it on an idle machine."""

import torch

from benchmarks.harness import Results, argument_parser, figure, print_section
from benchmarks.propagation.data import DISTORTED_WIDTH, HOMOPHILOUS, POINT_CLOUDS
from benchmarks.propagation.report import print_protocol
from benchmarks.propagation.timings import METHODS, graph_alone, neighbor_search, with_features


def main() -> None:
    parser = argument_parser(__doc__, seeds=3)
    parser.add_argument("--points", type=int, default=100_000, help="for the search")
    options = parser.parse_args()
    results = Results(f"propagation-speed-{torch.get_num_threads()}-threads", options)
    print_protocol("All are wall times, after a call to warm up.")

    rows = []
    for name in HOMOPHILOUS + POINT_CLOUDS:
        nodes, edges, *times = results.get([name, options.seeds], graph_alone, name, options)
        rows.append([name, f"{nodes:,}", f"{edges:,}", *map(figure, times)])
    print_section(
        "The graph alone",
        f"Median milliseconds over {options.seeds} draws, from a graph and 5 labels a class to "
        "scores. Ours check `edge_index`, make it symmetric and solve to a relative 1e-6, or 1e-3 "
        "for the six sets of labels that the defaults cross-validate. PyG "
        'takes 50 steps, for "CSR given" on a matrix that was built and normalised untimed. '
        "`LabelSpreading` takes at most 30 steps, and Poisson learning stops at its default 1e-3.",
        ["Data", "Nodes", "Edges", *METHODS],
        rows,
    )

    times = {n: results.get([n, "x"], with_features, n, options) for n in HOMOPHILOUS[:3]}
    print_section(
        "With features",
        "From raw input to probabilities with `x=` on the public split, as the median of 3 calls.",
        ["Data", "Seconds"],
        [[name, figure(time)] for name, time in times.items()],
    )

    exact, approximate = (
        results.get([options.points, flag], neighbor_search, flag, options)
        for flag in (False, True)
    )
    print_section(
        "Neighbour search",
        f"One call of `knn_affinity` on {options.points:,} randomly distorted USPS digits in "
        f"{DISTORTED_WIDTH} dimensions.",
        ["Exact, seconds", "Approximate, seconds", "Ratio"],
        [[figure(exact), figure(approximate), f"{exact / approximate:.1f}x"]],
    )


if __name__ == "__main__":
    main()
