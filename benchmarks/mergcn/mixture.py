"""Chooses the heads of the "mixed" variant, from validation scores on half of the graphs."""

import statistics

from benchmarks import harness
from benchmarks.mergcn.settings import read_settings
from benchmarks.mergcn.training import train

# The other graphs of the "heads" recipe play no part in the choice.
CHOOSING = ["Cora", "DBLP", "squirrel", "minesweeper", "PPI"]
# Each head is a method of `WalkGraph` and a walk length. A layer of four takes the first four.
CANDIDATES = [
    "rw",
    "sym:0 unnorm:0 unnorm:3 hubless:1 rw:3 unnorm:1 rw:0 sym:2",
    "sym:0 unnorm:0 unnorm:3 hubless:1 lazy:0 rw:3 sym:2 lazy:2",
    "sym:0 lazy:0 unnorm:2 hubless:1 sym:3 rw:3 unnorm:0 lazy:2",
    "sym:0 lazy:0 unnorm:2 rw:2 sym:0 hubless:1 sym:2 rw:0",
]


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=3).parse_args()
    results, rows = harness.Results("mergcn", options), []
    for name in CANDIDATES:
        scores = []
        for dataset in CHOOSING:
            (settings,) = read_settings(dataset, "heads")
            runs = [
                results.get(
                    [dataset, name, settings.changes(), seed],
                    train,
                    *(dataset, name, settings, seed, options.root, options.device),
                )
                for seed in range(1 if dataset == "PPI" else options.seeds)
            ]
            scores.append(statistics.mean(run["validation"] for run in runs))
        rows.append([name, *(f"{score:.1f}" for score in [*scores, statistics.mean(scores)])])
    print(
        "The candidates for the heads of `mixed`, by their validation scores with the recipe "
        f"`heads`: means of {options.seeds} seeds, and one seed on PPI. A head is a kind of weight "
        "and a walk length.\n"
    )
    harness.print_table(["Heads", *CHOOSING, "Mean"], rows)


if __name__ == "__main__":
    main()
