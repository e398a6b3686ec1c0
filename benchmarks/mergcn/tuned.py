"""MERGCN, GCN and GAT, each tuned by the same search."""

import argparse

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.mergcn.search import LAYER_CHOICES, runs, search

# The numbers of splits for a trial and for the final score. The cheapest graph comes first.
SPLITS = {"squirrel": (3, 10), "Tolokers": (1, 5), "Computers": (1, 3), "minesweeper": (1, 3)}


def measure(options: argparse.Namespace) -> None:
    for dataset in options.datasets:
        for model in LAYER_CHOICES:
            chosen = search(dataset, model, SPLITS[dataset][0], options).chosen
            runs(dataset, model, chosen, SPLITS[dataset][1], options)


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--datasets", nargs="+", choices=SPLITS, default=list(SPLITS))
    timing.apart(True, measure, parser.parse_args())


if __name__ == "__main__":
    main()
