"""The experiments of chapter 3 of Deng's thesis (2021), beside the figures quoted from it."""

from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.harness import argument_parser, print_section
from benchmarks.propagation.protocol import Setup, Trials
from benchmarks.propagation.report import (
    CHOSEN,
    DRAWS,
    SOURCE,
    means,
    print_protocol,
    standard_error,
)

VALIDATION_DRAWS = 5


class Experiment(NamedTuple):
    name: str
    k: int  # Table 3.3
    bandwidth: float  # Table 3.4, for LGC
    quoted: dict[int, list[float]]  # Tables 3.5 to 3.7: each class's error, by number of labels


EXPERIMENTS = [
    Experiment("USPS", 20, 1.25, {20: [4.0, 0.7, 12.0, 9.5, 30.2, 30.2, 3.6, 5.1, 17.7, 29.4]}),
    Experiment(
        "Newsgroups",
        15,
        0.15,
        {10: [31.7, 30.4, 35.6, 36.9], 30: [18.3, 22.6, 24.1, 57.3], 50: [13.0, 22.5, 19.2, 67.7]},
    ),
    Experiment(
        "Wikipedia", 15, 0.1, {20: [82.8, 15.8, 51.3, 77.8, 38.5, 57.3, 55.1, 31.8, 9.0, 16.7]}
    ),
]
CLASSES = {
    "USPS": "the digits",
    "Newsgroups": "autos, motorcycles, baseball and hockey. This copy has 6,646 words where the "
    "thesis has 8,014, and its own sample of articles",
    "Wikipedia": "art, biology, geography, history, literature, media, music, royalty, sport and "
    "warfare",
}
TUNING = [
    Setup("ours", scoring | {"decay": decay}, {"k": k})
    for scoring, decay, k in product(
        [{}, {"gamma": 0.2}, {"balanced": True}], (0.003, 0.01), (10, 20, 30)
    )
]


def print_experiment(trials: Trials, experiment: Experiment) -> None:
    name, k, bandwidth, quoted = experiment
    sizes = trials.sizes(name)
    tuned = trials.choose(name, list(quoted), TUNING, VALIDATION_DRAWS)
    setups = {
        "Defaults": Setup("ours"),
        "`balanced`": Setup("ours", {"balanced": True}),
        f"Tuned: {tuned.describe()}": tuned,
        "LGC": Setup("classic", {"method": "lgc"}, {"k": k, "bandwidth": bandwidth}),
    }
    rows = []
    for count, errors in quoted.items():
        accuracy, balanced = (100 - np.average(errors, weights=w) for w in (sizes, None))
        rows.append([count, "Thesis (quoted)", f"{accuracy:.1f}", f"{balanced:.1f}", *errors])
        for method, setup in setups.items():
            runs = trials.test(name, count, setup)
            accuracy, balanced, _, *recalls = runs.mean(0)
            error = standard_error(runs[:, 0])
            figures = (f"{value:.1f}" for value in (balanced, *(100 - np.array(recalls))))
            rows.append([count, method, f"{accuracy:.1f} ± {error:.1f}", *figures])
    print_section(
        name,
        "Accuracy ± its standard error, balanced accuracy, and the error of each class. "
        f"The classes are {CLASSES[name]}.",
        ["Labels", "Method", "Accuracy", "Balanced", *map(str, range(len(sizes)))],
        rows,
    )


def print_circles(trials: Trials) -> None:
    setups = {
        "Defaults": Setup("ours"),
        "`balanced`": Setup("ours", {"balanced": True}),
        "`gamma=0.2`": Setup("ours", {"gamma": 0.2}),
        "`gamma=0.001, decay=0`": Setup("ours", {"gamma": 0.001, "decay": 0}),
        "LGC": Setup("classic", {"method": "lgc"}),
    }
    rows = []
    shapes = ("circles 1:1", "circles 1:20", "circles 1:100", "moons", "mesh 1:4")
    for name, count in product(shapes, (6, 20)):
        rows.append(
            [name, count, *(means(trials.test(name, count, s), 2) for s in setups.values())]
        )
    print_section(
        "Shapes",
        "Accuracy / balanced accuracy on shapes of our own, as the thesis gives no radii or noise: "
        "1,000 points on the unit circle with the other class at radius 0.4 and noise 0.1, two "
        "moons of 2,500 points, and a 100 x 100 grid with the smaller class along one side. "
        "`gamma=0.001, decay=0` is the thesis's setting.",
        ["Data", "Labels", *setups],
        rows,
    )


def main() -> None:
    trials = Trials("thesis", argument_parser(__doc__, seeds=50).parse_args())
    print_protocol(
        f"Rows marked as quoted hold the errors of Tables 3.5 to 3.7 of {SOURCE}, whose settings "
        "were tuned for each data set. Their two accuracies are computed from those errors.",
        f"The other rows start from raw features, with {trials.options.seeds} draws.",
        DRAWS,
        f'"Tuned" is the best of {len(TUNING)} settings on validation draws, and LGC has the '
        "thesis's `k` and bandwidth.",
        CHOSEN,
    )
    for experiment in EXPERIMENTS:
        print_experiment(trials, experiment)
    print_circles(trials)


if __name__ == "__main__":
    main()
