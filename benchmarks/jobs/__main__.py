"""Whole jobs, from loaded data to predictions, beside what a PyG user would write."""

from pathlib import Path
from statistics import mean, median

import matplotlib.pyplot as plt

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.jobs.measure import LONG_SECONDS, Runs, all_runs
from benchmarks.jobs.methods import AS_WRITTEN, METHODS, OURS, THEIRS

DATASETS = ["Cora", "PubMed", "Computers", "PPI"]
CAPTION = """\
Test score and wall time from loaded data to predictions: the mean score and the median time of the
seeds, or of one run (\\*) where it takes over a minute. The score is accuracy, and micro-F1 on
PPI, which is a rebuilt copy. Computers trains on 10% of its labels and the others on their public
splits.

All networks have the width, depth, dropout, optimiser and early stopping of the untuned
[recipe](../mergcn/recipes) `heads`, in float32. The probe is a logistic regression whose penalty
is chosen on validation data, inside the timing, as is one of 20 settings of `CorrectAndSmooth`.
"Smoothed SVD" reduces the features to rank 256 and sums hops 1 to 8 of GCN's matrix, on our sparse
product. Kernels are compiled beforehand.

Our rows and those "as written" get `edge_index`, dense features and glibc's default allocator. All
other rows get an allocator that keeps large blocks. "At its best", PyG also gets the form of the
graph on which it trains fastest, with GCN's weights computed once, and sparse features where those
are quicker. Converting them is timed, and finding the fastest form is not.
"""
GROUPS = [(OURS, "tab:red", "*os^"), (THEIRS, "tab:blue", "*oPs^"), (AS_WRITTEN, "tab:gray", "s^")]


def summary(found: Runs) -> tuple[float, float]:
    return median(run["seconds"] for run in found), mean(run["score"] for run in found)


def cell(found: Runs) -> str:
    if not found:
        return ""
    seconds, score = summary(found)
    return f"{score:.1f} in {harness.figure(seconds)}&nbsp;s" + "\\*" * (
        seconds > LONG_SECONDS and len(found) == 1
    )


def plot(table: dict[str, dict[str, Runs]], path: Path) -> None:
    datasets = list(next(iter(table.values())))
    figure, axes = plt.subplots(
        1, len(datasets), figsize=(11, 3.5), layout="constrained", squeeze=False
    )
    for axis, dataset in zip(axes[0], datasets, strict=True):
        for group, colour, markers in GROUPS:
            for method, marker in zip(group, markers, strict=True):
                if found := table[method][dataset]:
                    label = method.replace("`", "")
                    axis.plot(*summary(found), marker, color=colour, markersize=9, label=label)
        axis.set(xscale="log", xlabel="Seconds", title=dataset)
        axis.margins(0.12)
    axes[0, 0].set(ylabel="Test score (%)")
    legend = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = harness.argument_parser(__doc__, seeds=3)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options = parser.parse_args()
    table: dict[str, dict[str, Runs]] = {method: {} for method in METHODS}
    for dataset in options.datasets:  # The methods take turns, so a drift reaches all alike.
        for group in OURS, THEIRS, AS_WRITTEN:
            found = timing.apart(group is THEIRS, all_runs, list(group), dataset, options)
            for method, each in found.items():
                table[method][dataset] = each
    print(CAPTION)
    rows = [[method, *map(cell, row.values())] for method, row in table.items()]
    harness.print_table(["Method", *options.datasets], rows)
    if options.plot:
        plot(table, options.plot)


if __name__ == "__main__":
    main()
