"""What the defaults are chosen from. Only validation draws are used."""

import numpy as np

from benchmarks.harness import argument_parser, print_section
from benchmarks.propagation.data import HOMOPHILOUS, POINT_CLOUDS
from benchmarks.propagation.protocol import Setup, Trials
from benchmarks.propagation.report import DRAWS, means, print_protocol

FEATURE_SETS = (*POINT_CLOUDS, "breast cancer", "Cora words", "CiteSeer words")
KERNELS = [
    {"bandwidth": None},
    {"bandwidth": "graphlearning"},
    *({"sharpness": sharpness} for sharpness in (8, 12, 16)),
]
SOLVER_SETTINGS = [{}, {"gamma": 0.2}, {"decay": 0}, {"decay": 0.003}, {"decay": 0.03}]
GROUPS = {"Graphs": HOMOPHILOUS, "Point clouds": POINT_CLOUDS, "Circles 1:20": ["circles 1:20"]}


def main() -> None:
    options = argument_parser(__doc__, seeds=3).parse_args()
    trials = Trials("defaults", options)
    print_protocol(
        f"These are validation draws, {options.seeds} each with 2 and 5 labels a class, on the "
        "sets that chose the defaults.",
        DRAWS,
    )

    def scores(name: str, setup: Setup) -> np.ndarray:
        counts = (trials.count(name, per_class) for per_class in (2, 5))
        return np.array([trials.validate(name, n, setup, options.seeds)[:, :2] for n in counts])

    rows = []
    for setup in (Setup("ours", {}, {"k": k} | kernel) for k in (10, 20, 30) for kernel in KERNELS):
        merits = [scores(name, setup).mean() for name in FEATURE_SETS]
        rows.append(
            [setup.describe(), *(f"{mean:.1f}" for mean in merits), f"{np.mean(merits):.2f}"]
        )
    print_section(
        "Neighbour graphs",
        "Cells are the mean of accuracy and balanced accuracy. The default is `k=20` with a "
        "sharpness of 12, and `graphlearning` is that package's Gaussian kernel.",
        ["Graph", *FEATURE_SETS, "Mean"],
        rows,
    )

    rows = []
    for setup in (Setup("ours", settings) for settings in SOLVER_SETTINGS):
        groups = (np.array([scores(name, setup) for name in names]) for names in GROUPS.values())
        rows.append([setup.describe(), *(means(group, 2) for group in groups)])
    text = "Cells are accuracy / balanced accuracy, on the default neighbour graph."
    print_section("Solver settings", text, ["Settings", *GROUPS], rows)


if __name__ == "__main__":
    main()
