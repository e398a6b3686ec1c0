"""The default with `x`, from two labels a class to half of the nodes, beside boosting and a GCN."""

import numpy as np

from benchmarks.harness import Results, argument_parser, print_section
from benchmarks.propagation.any_graph_tasks import (
    COMPONENTS,
    TREES,
    VALIDATION_NODES,
    measure,
    measure_parts,
    measure_values,
)
from benchmarks.propagation.feature_peers import EPOCHS, WIDTH
from benchmarks.propagation.report import DRAWS, print_protocol, standard_error

PLANETOID = ("Cora", "CiteSeer", "PubMed")
CHOSE = (*PLANETOID, "Computers", "BlogCatalog", "Actor", "minesweeper", "squirrel")
HELD_OUT = ("Wiki", "DBLP", "Tolokers")
TABLES_CHOSE = ("reed98/year", "reed98/gender", "twitch-es/mature", "bitcoin-otc/distrusted")
TABLES_HELD_OUT = ("cornell5/year", "twitch-fr/mature", "twitch-ru/partner")
AMOUNTS = {2: "2 a class", 5: "5 a class", 20: "20 a class", 0.1: "10%", 0.5: "50%"}
FEW, MORE_DRAWS = (2, 5, 20), 20
RIVALS = ["Ours", "Boosting", "GCN"]
METHODS = ["Ours", "Graph alone", "`x` alone", "Boosting", "GCN"]


def main() -> None:
    options = argument_parser(__doc__, seeds=2).parse_args()
    results, graphs = Results("propagation-any-graph", options), CHOSE + HELD_OUT

    def mean(names: tuple[str, ...], amount: float | None, method: str) -> np.ndarray:
        draws = 1 if amount is None or method == "renumbered" else options.seeds
        keys = [(name, amount, seed, method) for name in names for seed in range(draws)]
        return np.mean([results.get(key, measure, *key, options.root) for key in keys], 0)

    def row(name: str, amount: float | None, methods: list[str]) -> list[str]:
        cells = ("{0:.1f} / {1:.2f} / {3:.1f}".format(*mean((name,), amount, m)) for m in methods)
        error = mean((name,), amount, "Ours")[2]
        return [name, AMOUNTS.get(amount, "Public split"), *cells, f"{error:.1f}"]

    def gain(name: str, amount: int) -> str:
        key = name, amount, MORE_DRAWS
        runs = np.array(results.get(key, measure_parts, *key, options.root))
        gains = runs[:, 0] - runs[:, 1 + runs[:, 1:].mean(0).argmax()]
        return f"{runs[:, 0].mean():.1f} ({gains.mean():+.1f} ± {standard_error(gains):.1f})"

    by_graph, renumbered = [], []
    for name in graphs:  # One graph is loaded at a time.
        by_graph += [row(name, a, METHODS) for a in (*AMOUNTS, *[None] * (name in PLANETOID))]
        renumbered.append(f"{mean((name,), 20, 'renumbered')[0]:.1f}")
    print_protocol(
        f"There are {options.seeds} draws on whole graphs, so single rows with few labels are "
        "uncertain by several points. Two-class sets are scored by the area under the ROC curve.",
        DRAWS,
        f"The peers are tuned on up to {VALIDATION_NODES} further labels, which ours never sees. "
        f"Boosting has {TREES} rounds and picks one of two sizes of tree. It reads the features, "
        f"or their {COMPONENTS} leading components, their means over the neighbours, and degrees. "
        f"The GCN has two layers of width {WIDTH}, and picks a skip connection or none and the "
        f"best of {EPOCHS} epochs. Larger searches would do better. Times are CPU seconds, with "
        "the tuning.",
        f"Our constants were chosen on other draws of {', '.join(CHOSE + TABLES_CHOSE)} and "
        "counties, and on twitch-es/partner. "
        f"{', '.join(HELD_OUT + TABLES_HELD_OUT)} were held out.",
    )
    groups = {"All 11": graphs, "8 that chose": CHOSE, "3 held out": HELD_OUT}
    print_section(
        "Means",
        "Cells are accuracy / log-loss / calibration error over ten bins / seconds.",
        ["Graphs", "Labels", *RIVALS],
        [
            [group, label]
            + ["{:.1f} / {:.2f} / {:.1f} / {:.1f}".format(*mean(names, amount, m)) for m in RIVALS]
            for group, names in groups.items()
            for amount, label in AMOUNTS.items()
        ],
    )
    cells = "Cells are accuracy / log-loss / seconds. The last column is ours."
    print_section("By graph", cells, ["Data", "Labels", *METHODS, "Calibration error"], by_graph)
    print_section(
        "Tables",
        f"{cells} Ours gets the other columns as a DataFrame.",
        ["Data", "Labels", *METHODS[:-1], "Calibration error"],
        [row(n, a, METHODS[:-1]) for n in TABLES_CHOSE + TABLES_HELD_OUT for a in (20, 0.5)],
    )
    print_section(
        "Both inputs against the better one alone",
        "With two classes, 2 labels a class are 4 in all, and two draws say little. So these are "
        f"means of {MORE_DRAWS} draws. In brackets is the gain over the graph alone or `x` alone, "
        "whichever has the better mean, with its standard error.",
        ["Data", *(AMOUNTS[amount] for amount in FEW)],
        [
            [name, *(gain(name, amount) for amount in FEW)]
            for name in ("minesweeper", "Tolokers", *TABLES_CHOSE, *TABLES_HELD_OUT)
        ],
    )
    print_section(
        "Renumbered nodes",
        "The percentage of predictions that change, with `x` and 20 labels a class.",
        graphs,
        [renumbered],
    )
    rows = []
    for count in 50, 500, 2000:
        runs = [results.get([count, s], measure_values, count, s, options.root) for s in range(5)]
        rows.append([count, *(f"{value:.3f}" for value in np.mean(runs, 0))])
    print_section(
        "Numbers",
        "The R² of the vote shares of 3,111 counties, over 5 draws. Boosting is not tuned here.",
        ["Known", "`ValuePropagation`", "Its own estimate", "Boosting"],
        rows,
    )


if __name__ == "__main__":
    main()
