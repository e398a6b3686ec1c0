"""Test scores of MERGCN and its baselines, for each recipe."""

import argparse
from collections.abc import Iterator
from statistics import mean
from typing import Any

from tqdm import tqdm

from benchmarks import harness
from benchmarks.mergcn.models import MODELS
from benchmarks.mergcn.settings import Settings, read_settings
from benchmarks.mergcn.tasks import PLANETOID
from benchmarks.mergcn.training import train

DATASETS = {
    "thesis": [*PLANETOID, "PPI"],
    "best": PLANETOID,
    "heads": [
        *PLANETOID, "Computers", "DBLP", "PROTEINS", "Actor", "squirrel", "minesweeper", "Tolokers",
        "PPI",
    ],
    "skip": ["Actor", "minesweeper"],
}  # fmt: skip
COMPARED = {
    "thesis": ("rw", "sym", "unnorm", "control", "GCN", "GAT"),
    "best": ("rw", "control", "GCN", "GAT"),
    "heads": ("rw", "mixed", "control", "GAT"),
    "skip": ("rw", "control", "GAT"),
}
INTRODUCTION = """\
Test scores as mean ± standard deviation: accuracy, ROC AUC on minesweeper and Tolokers, and
micro-F1 on PPI. All models train in float32. PPI is a rebuilt copy whose labels differ a little
from the original's. Computers and DBLP train on 10% of their labels, PROTEINS on 60% of its
graphs, and the others on their public splits.

`rw`, `sym`, `unnorm` and `mixed` are `MERGCN`'s variants. The control has GCN's weights in every
head, and GCN has one such head. The [recipes](../mergcn/recipes) were developed on validation data
with `rw`. Where they list several values, every model chooses for itself, on the validation scores
of two seeds.
"""
CAPTIONS = {
    "thesis": "The architecture of Deng (2021), whose Tables 4.3 and 4.4 give the quoted rows. "
    "Those allow 10,000 epochs, and use the original PPI. Here a citation graph has up to 1,000, "
    "and PPI 120.",
    "best": "The same with node dropout, hops in the output layer and the consistency loss.",
    "heads": "Small models with one untuned recipe a graph. GAT is PyG's model after `accelerate`. "
    "Only squirrel's and PPI's models have skip connections.",
    "skip": "The graphs whose neighbours differ in class, with `residual=True`.",
}
QUOTED = {
    "rw, quoted": {"Cora": 83.8, "CiteSeer": 73.4, "PubMed": 79.9, "PPI": 98.7},
    "sym, quoted": {"Cora": 83.5, "CiteSeer": 73.1, "PubMed": 79.5, "PPI": 98.7},
    "unnorm, quoted": {"Cora": 83.0, "CiteSeer": 72.8, "PubMed": 79.0, "PPI": 98.6},
}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = harness.argument_parser(description)
    parser.add_argument("--recipes", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--datasets", nargs="+", help="by default all that a recipe has")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, help="by default 10 for thesis and best, otherwise 3")
    parser.add_argument("--ppi-seeds", type=int, default=1)
    return parser


def cells(options: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    for recipe in options.recipes:
        for dataset in DATASETS[recipe]:
            for name in options.models:
                if name in COMPARED[recipe] and dataset in (options.datasets or [dataset]):
                    yield recipe, dataset, name


def outcomes(
    recipe: str, dataset: str, name: str, options: argparse.Namespace
) -> list[dict[str, Any]]:
    """The runs of the candidate with the best validation score over the first two seeds."""
    results = harness.Results("mergcn", options)
    num_seeds = options.seeds or (10 if recipe in ("thesis", "best") else 3)
    num_seeds = options.ppi_seeds if dataset == "PPI" else num_seeds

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
        return mean(run["validation"] for run in runs(settings, min(num_seeds, 2)))

    candidates = read_settings(dataset, recipe)
    chosen = max(candidates, key=merit) if len(candidates) > 1 else candidates[0]
    return runs(chosen, num_seeds)


def print_scores(recipe: str, scores: dict[str, dict[str, list[float]]]) -> None:
    """`scores` holds the seeds' scores for each model and data set."""
    first = next(iter(scores.values()))
    rows = [
        [
            name,
            *map(harness.mean_and_deviation, row.values()),
            f"{mean(map(mean, row.values())):.1f}",
        ]
        for name, row in scores.items()
    ]
    if recipe == "thesis":
        rows += [[name, *map(row.get, first), ""] for name, row in QUOTED.items()]
    rows.append(["Seeds", *map(len, first.values()), ""])
    print(f"## Recipe `{recipe}`\n\n{CAPTIONS[recipe]}\n")
    harness.print_table(["Model", *first, "Mean"], rows)


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    tables: dict[str, dict[str, dict[str, list[float]]]] = {}
    for recipe, dataset, name in cells(options):
        row = tables.setdefault(recipe, {}).setdefault(name, {})
        row[dataset] = [run["test"] for run in outcomes(recipe, dataset, name, options)]
    print(INTRODUCTION)
    for recipe, scores in tables.items():
        print_scores(recipe, scores)


if __name__ == "__main__":
    main()
