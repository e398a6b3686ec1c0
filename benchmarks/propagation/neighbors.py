"""What approximate neighbours cost in accuracy, on distorted copies of the USPS digits."""

import argparse

import numpy as np
import torch

from benchmarks.harness import Results, argument_parser, print_section
from benchmarks.propagation.data import DISTORTED_WIDTH, Graph, distorted_digits
from benchmarks.propagation.methods import ours
from benchmarks.propagation.protocol import draw_labels, others, score
from benchmarks.propagation.report import DRAWS, THREE_SCORES, means, print_protocol
from pyg_mer import knn_affinity

LABELS = (20, 50, 200)


def measure(options: argparse.Namespace) -> list[tuple[bool, float, list]]:
    """For each search, the share of the exact edges that it finds, and every draw's scores."""
    x, y = (each.to(options.device) for each in distorted_digits(options.points, options.root))
    draws = [draw_labels(y, count, seed) for count in LABELS for seed in range(options.seeds)]
    found, edges = [], []
    for approximate in (False, True):
        graph = Graph(y, *knn_affinity(x, approximate=approximate))
        edges.append(graph.edge_index[0] * len(y) + graph.edge_index[1])
        pairs = ((nodes, others(nodes, len(y))) for nodes in draws)
        runs = [score(ours(graph, nodes)[rest], y[rest])[:3] for nodes, rest in pairs]
        found.append((approximate, float(torch.isin(edges[0], edges[-1]).float().mean()), runs))
    return found


def main() -> None:
    parser = argument_parser(__doc__, seeds=2)
    parser.add_argument("--points", type=int, default=200_000, help="how many digits")
    options = parser.parse_args()
    results = Results("propagation-neighbors", options)
    found = results.get([options.points, options.seeds], measure, options)
    print_protocol(
        f"The points are {options.points:,} randomly distorted USPS digits in {DISTORTED_WIDTH} "
        "dimensions.",
        DRAWS,
    )
    print_section(
        "Exact and approximate search",
        f"{THREE_SCORES} They are means over {options.seeds} draws each of 20, 50 and 200 labels.",
        ["`approximate`", "Exact edges found", "Scores"],
        [[f"`{flag}`", f"{share:.1%}", means(np.array(runs))] for flag, share, runs in found],
    )


if __name__ == "__main__":
    main()
