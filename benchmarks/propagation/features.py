"""`x` and `prior` beside a linear probe, a trained GCN and Correct and Smooth."""

import numpy as np

from benchmarks.harness import Results, argument_parser, print_section
from benchmarks.propagation.feature_peers import EPOCHS, WIDTH
from benchmarks.propagation.feature_runs import VALIDATION_NODES, measure
from benchmarks.propagation.report import DRAWS, means, print_protocol

DEVELOPMENT = ("Cora", "CiteSeer", "PubMed", "Computers", "BlogCatalog")
HELD_OUT = ("Wiki", "DBLP")
PER_CLASS = (2, 5, 20)
WITH_X = ["Graph alone", "`x`", "Probe", "GCN", "Linear + C&S"]
WITH_PRIOR = [model + way for model in ("Linear", "GCN") for way in ("", " + C&S", " + `prior`")]


def print_methods(title: str, text: str, methods: list[str], groups: dict[str, list[dict]]) -> None:
    rows = [
        [group, *(means(np.array([run[m] for run in runs])[:, ::2], 2) for m in methods)]
        for group, runs in groups.items()
    ]
    print_section(title, text, ["Data", *methods], rows)


def main() -> None:
    options = argument_parser(__doc__, seeds=3).parse_args()
    results, runs, public = Results("propagation-features", options), {}, {}

    def run(name: str, draw: tuple[int, int] | None) -> dict[str, list[float]]:
        return results.get([name, draw], measure, name, draw, options.root, options.device)

    for name in (*DEVELOPMENT, *HELD_OUT, "Actor"):
        for count in PER_CLASS:
            runs[name, count] = [run(name, (count, seed)) for seed in range(options.seeds)]
        if name in DEVELOPMENT[:3]:
            public[f"{name}, public split"] = [run(name, None)]

    def pooled(names: tuple[str, ...]) -> list[dict]:
        return [each for name in names for count in PER_CLASS for each in runs[name, count]]

    print_protocol(
        "Cells are accuracy / mean average precision, on whole graphs with 2, 5 and 20 labels a "
        f"class and {options.seeds} draws of each, so single rows are uncertain by a few points.",
        DRAWS,
        f"Every peer chooses its settings on {VALIDATION_NODES} further labels, which ours never "
        "sees: `C` for logistic regression on `LowRankEmbedding` (Probe) or on the features "
        f"(Linear), the best of {EPOCHS} epochs for a GCN of width {WIDTH}, and one of 20 settings "
        "or none for PyG's `CorrectAndSmooth` (C&S).",
        "Actor, whose linked nodes do not share classes, is in neither mean.",
    )
    summary = {"Development graphs": pooled(DEVELOPMENT), "Held-out graphs": pooled(HELD_OUT)}
    print_methods(
        "With features",
        f"The constants behind `x` were chosen on other draws of {', '.join(DEVELOPMENT)}, and on "
        f"the public splits outside their test nodes. {' and '.join(HELD_OUT)} were held out of "
        "that, but helped to choose the constants for the graph alone.",
        WITH_X,
        summary | {f"{name}, {count}": each for (name, count), each in runs.items()} | public,
    )
    print_methods(
        "Correcting another model",
        "The same runs, averaged over the numbers of labels. The constants behind `prior` were "
        "chosen on other draws of the development graphs and Actor, and on the public "
        "splits outside their test nodes.",
        WITH_PRIOR,
        summary | {name: pooled((name,)) for name, _ in runs} | public,
    )


if __name__ == "__main__":
    main()
