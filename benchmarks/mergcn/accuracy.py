"""Test scores of MERGCN and its baselines: Tables 4.3 and 4.4, the best recipe, other graphs."""

import argparse
import statistics
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from benchmarks import harness
from benchmarks.mergcn.models import MODELS
from benchmarks.mergcn.settings import Settings, read_settings
from benchmarks.mergcn.tasks import PLANETOID
from benchmarks.mergcn.training import train

DATASETS = {
    "thesis": [*PLANETOID, "PPI"],
    "best": [*PLANETOID, "PPI"],
    "defaults": ["Computers", "DBLP", "Actor", "minesweeper", "PROTEINS"],
    "skip": ["Actor", "minesweeper"],
    "heads": [
        *PLANETOID, "Computers", "DBLP", "Actor", "squirrel", "minesweeper", "Tolokers", "PPI",
    ],
}  # fmt: skip
BASELINES = ["control", "GCN", "GAT"]
COMPARED = dict.fromkeys(DATASETS, ("rw", *BASELINES)) | {
    "thesis": ("rw", "sym", "unnorm", *BASELINES),
    "heads": ("rw", "mixed", "control", "fused GAT"),
}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = harness.argument_parser(description)
    parser.add_argument("--recipes", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--datasets", nargs="+", help="by default all that a recipe has")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, help="by default 100 on Planetoid, otherwise 10")
    parser.add_argument("--ppi-seeds", type=int, help="by default as --seeds")
    return parser


def cells(options: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    for recipe in options.recipes:
        for dataset in DATASETS[recipe]:
            for name in options.models:
                if name in COMPARED[recipe] and dataset in (options.datasets or [dataset]):
                    yield recipe, dataset, name


def outcomes(
    recipe: str, dataset: str, name: str, options: argparse.Namespace
) -> tuple[Settings, list[dict[str, Any]]]:
    """The candidate with the best validation score over the first two seeds, and its runs."""
    results = harness.Results("mergcn", options)
    num_seeds = options.seeds or (100 if dataset in PLANETOID else 10)
    if dataset == "PPI":
        num_seeds = options.ppi_seeds or num_seeds

    def runs(settings: Settings, seeds: int) -> list[dict[str, Any]]:
        return [
            results.get(
                [dataset, name, settings.changes(), seed],
                train,
                *(dataset, name, settings, seed, options.root, options.device),
            )
            for seed in tqdm(range(seeds), f"{dataset} {name}", leave=False, delay=1)
        ]

    def merit(settings: Settings) -> float:
        return statistics.mean(run["validation"] for run in runs(settings, min(num_seeds, 2)))

    candidates = read_settings(dataset, recipe, name)
    chosen = max(candidates, key=merit) if len(candidates) > 1 else candidates[0]
    return chosen, runs(chosen, num_seeds)


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    tables: dict[str, dict[str, dict[str, str]]] = {}
    for recipe, dataset, name in cells(options):
        _, runs = outcomes(recipe, dataset, name, options)
        row = tables.setdefault(recipe, {}).setdefault(name, {})
        row[dataset] = harness.mean_and_deviation([run["test"] for run in runs])
    for recipe, rows in tables.items():
        datasets = list(next(iter(rows.values())))
        harness.print_table([recipe, *datasets], [[n, *row.values()] for n, row in rows.items()])


if __name__ == "__main__":
    main()
