"""The time of label propagation and of the neighbour search. Run it on an idle machine."""

import torch

from benchmarks.accelerate import timing
from benchmarks.harness import Results, apart, argument_parser, figure, print_section
from benchmarks.propagation.data import DISTORTED_WIDTH, HOMOPHILOUS, POINT_CLOUDS
from benchmarks.propagation.report import print_protocol
from benchmarks.propagation.timings import (
    CLASSES,
    FEATURES,
    MESH_LABELS,
    METHODS,
    graphs_alone,
    large_graph,
    mesh,
    neighbor_search,
    with_features,
)


def main() -> None:
    parser = argument_parser(__doc__, seeds=3)
    parser.add_argument("--points", type=int, default=100_000, help="for the search")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="of the large graph")
    options = parser.parse_args()
    results = Results(f"propagation-speed-{torch.get_num_threads()}-threads", options)
    print_protocol("All are wall times, after a call to warm up.")

    names = HOMOPHILOUS + POINT_CLOUDS

    def table(keep_blocks: bool) -> list[list[str]]:
        key, work = [names, options.seeds, keep_blocks], (graphs_alone, names, options)
        found = results.get(key, timing.apart, keep_blocks, *work)
        return [
            [name, f"{nodes:,}", f"{edges:,}", *map(figure, times)]
            for name, (nodes, edges, *times) in zip(names, found, strict=True)
        ]

    print_section(
        "The graph alone",
        f"Median milliseconds over {options.seeds} draws, from a graph and 5 labels a class to "
        "scores. Ours check `edge_index`, make it symmetric and solve to a relative 1e-6, or 1e-3 "
        "for the five sets of labels that the defaults cross-validate. PyG "
        'takes 50 steps, for "CSR given" on a matrix that was built and normalised untimed. '
        "`LabelSpreading` takes at most 30 steps, and Poisson learning stops at its default 1e-3.",
        ["Data", "Nodes", "Edges", *METHODS],
        table(keep_blocks=False),
    )
    print_section(
        "With an allocator that keeps large blocks",
        'The same. Its column "CSR given" is PyG at its best.',
        ["Data", "Nodes", "Edges", *METHODS],
        table(keep_blocks=True),
    )

    times = {n: results.get([n, "x"], with_features, n, options) for n in HOMOPHILOUS[:3]}
    print_section(
        "With features",
        "From raw input to probabilities with `x=` on the public split, as the median of 3 calls.",
        ["Data", "Seconds"],
        [[name, figure(time)] for name, time in times.items()],
    )

    meshes = {side: results.get(["mesh", side], mesh, side, options) for side in (100, 316)}
    print_section(
        "Meshes",
        f"Labels must travel far on a square grid. It has {MESH_LABELS} of them, of two classes, "
        f"and {options.seeds} draws. Many of its nodes look alike, so the last column gives the "
        "percentage of predictions that change when the nodes are renumbered.",
        ["Nodes", "Seconds", "Ratio", "Changed by renumbering"],
        [
            [f"{side**2:,}", figure(time), f"{time / meshes[100][0]:.1f}x", f"{changed:.1f}"]
            for side, (time, changed) in meshes.items()
        ],
    )

    size = options.nodes
    time, peak, right = results.get([size, "x"], apart, large_graph, size, torch.get_num_threads())
    print_section(
        "A large graph with features",
        f"One call on the CPU in a new process, with {CLASSES} planted classes, {FEATURES} dense "
        "features, 10 neighbours a node and a tenth of the nodes labelled. The peak is the "
        "resident size of the whole process.",
        ["Nodes", "Seconds", "Peak, GiB", "Accuracy"],
        [[f"{size:,}", figure(time), f"{peak:.1f}", f"{right:.1f}"]],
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
