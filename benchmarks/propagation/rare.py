"""Finding a class that holds 1 to 2% of the nodes, and ranking tags of which a node has several."""

import argparse

import numpy as np

from benchmarks.harness import Results, argument_parser, print_section
from benchmarks.propagation.protocol import VALIDATION_SEED
from benchmarks.propagation.rare_tasks import (
    ALPHAS,
    CLOUDS,
    GRAPHS,
    LABELS,
    MOST_CLASSES,
    SHARE,
    large_classes,
    measure,
    measure_tags,
)
from benchmarks.propagation.report import DRAWS, means, print_protocol

TAG_DRAWS = 3


def rare_row(name: str, results: Results, options: argparse.Namespace) -> list[str]:
    place = options.root, options.device
    classes = results.get(name, large_classes, name, place)

    def runs(seeds: range) -> dict[str, np.ndarray]:
        keys = [(name, positive, seed) for positive in classes for seed in seeds]
        found = [results.get(key, measure, *key, place) for key in keys]
        return {method: np.array([run[method] for run in found]) for method in found[0]}

    validation, test = runs(range(VALIDATION_SEED, VALIDATION_SEED + 2)), runs(range(options.seeds))
    tuned = max(map(str, ALPHAS), key=lambda alpha: validation[alpha].mean())
    precisions = (f"{test[method].mean():.1f}" for method in ("ours", "ranking", "0.9", tuned))
    flagged = (
        f"{ratios.mean():.2f} ({np.mean((ratios > 1 / 3) & (ratios < 3)):.0%})"
        for ratios in (test["expected"], test["flagged"], test["flagged by PyG"])
    )
    return [name, *precisions, *flagged]


def tag_row(share: float, results: Results, options: argparse.Namespace) -> list[str]:
    place = options.root, options.device
    validation, *test = (
        results.get(["tags", share, seed], measure_tags, share, seed, place)
        for seed in (VALIDATION_SEED, *range(TAG_DRAWS))
    )
    tuned = max(map(str, ALPHAS), key=lambda alpha: sum(validation[alpha]))
    return [f"{share:.0%}", *(means(np.array([r[m] for r in test]), 2) for m in ("ours", tuned))]


def main() -> None:
    options = argument_parser(__doc__, seeds=10).parse_args()
    results = Results("propagation-rare", options)
    print_protocol(
        f"Each task is one class against the rest, cut down to {SHARE:.1%} of the nodes: a random "
        "sample in a point cloud, and a connected patch in a graph. A data set gives up to "
        f"{MOST_CLASSES} tasks, each with {options.seeds} draws of {LABELS} labels.",
        DRAWS,
        "Other draws of such tasks helped to choose our defaults, and chose PyG's tuned `alpha`.",
    )
    print_section(
        "A rare class",
        "The first four columns are its average precision, where `ranking` sees only the positive "
        "labels. The last three are counts over the true number of its nodes, with the share of "
        "draws in which that is within a factor of three: the sum of our probabilities, and the "
        "nodes that `argmax` flags for us and for PyG.",
        [
            "Data",
            "Defaults",
            "`ranking`",
            "PyG, 0.9",
            "PyG, tuned",
            "Sum",
            "Flagged",
            "By PyG, 0.9",
        ],
        [rare_row(name, results, options) for name in CLOUDS + GRAPHS],
    )
    print_section(
        "Tags",
        f"BlogCatalog's 39 tags, with {TAG_DRAWS} draws. Cells are the average precision over all "
        "pairs of a node and a tag / its mean over the tags.",
        ["Labelled", "`multilabel`", "PyG, tuned"],
        [tag_row(share, results, options) for share in (0.1, 0.5)],
    )


if __name__ == "__main__":
    main()
