"""Cora, CiteSeer and PubMed: the public splits, 20 labels a class, and link prediction."""

import statistics
from argparse import Namespace
from functools import partial

from benchmarks import harness
from benchmarks.embedding import page, scores
from benchmarks.embedding.methods import MARGINS

GRAPHS = ("Cora", "CiteSeer", "PubMed")
COMPARED = ("LowRankEmbedding", "Without Z", "EmbeddingPropagation", "Smoothed SVD", "Attributes")
TUNING_SPLITS = 2
FEW_SEEDS = 3
DGI_QUOTED = {"Cora": 82.3, "CiteSeer": 71.8, "PubMed": 76.8}
# With the test nodes seen, and unseen.
EP_QUOTED = {
    "Cora": ("78.0 ± 1.5", "73.1 ± 1.7"),
    "CiteSeer": ("71.0 ± 1.3", "68.6 ± 1.7"),
    "PubMed": ("79.6 ± 2.1", "79.9 ± 2.3"),
}


def few_seeds(options: Namespace) -> range:
    return range(min(options.seeds, FEW_SEEDS))


def dgi_runs(name: str, options: Namespace) -> list[tuple[int, float]]:
    """For each seed, the epochs that DGI needs for its published accuracy, and the accuracy."""
    get = partial(page.get, harness.Results("embedding-citation", options), options)
    goal, most = DGI_QUOTED[name], 2 * options.dgi_epochs
    return [get(scores.dgi_epochs, name, goal, seed, most) for seed in few_seeds(options)]


def print_public(get: partial, options: Namespace) -> None:
    def cell(method: str, name: str) -> str:
        seeds = [0] if method == "DGI" else few_seeds(options)
        runs = [get(scores.public, method, name, seed) for seed in seeds]
        return " / ".join(f"{statistics.mean(each):.1f}" for each in zip(*runs, strict=True))

    harness.print_section(
        "Public splits",
        "Test accuracy of logistic regression, with `C` chosen on the validation nodes / with "
        f"`C = 1`. Each is the mean of {len(few_seeds(options))} fits, but DGI is trained once.",
        ["Method", *options.graphs],
        [[m, *(cell(m, name) for name in options.graphs)] for m in (*COMPARED, "DGI")],
    )


def print_dgi_epochs(options: Namespace) -> None:
    harness.print_section(
        "DGI's epochs",
        "For each seed, the first epoch at which DGI reaches its published accuracy on the public "
        f"split, or else its best of {2 * options.dgi_epochs}. It is checked on the test nodes "
        f"every {scores.DGI_CHECK_EVERY} epochs, which favours it.",
        ["Graph", "Published accuracy (quoted)", "Epochs (accuracy)"],
        [
            [name, DGI_QUOTED[name], ", ".join(f"{n} ({a})" for n, a in dgi_runs(name, options))]
            for name in options.graphs
        ],
    )


def print_by_class(get: partial, unseen: bool, options: Namespace) -> None:
    def runs(method: str, name: str, count: int = options.seeds) -> list[list[float]]:
        return [get(scores.by_class, method, name, unseen, seed) for seed in range(count)]

    def cell(method: str, name: str) -> str:
        return harness.mean_and_deviation([test for _, test in runs(method, name)])

    def tuned(name: str) -> str:
        def validation(margin: int) -> float:
            count = min(TUNING_SPLITS, options.seeds)
            return sum(score for score, _ in runs(f"As published, margin {margin}", name, count))

        best = max(MARGINS, key=validation)
        return f"{cell(f'As published, margin {best}', name)} ({best})"

    rows = [
        [m, *(cell(m, n) for n in options.graphs)] for m in (*COMPARED, *["DGI"] * (not unseen))
    ]
    rows.append(["EmbeddingPropagation as published (margin)", *map(tuned, options.graphs)])
    rows.append(["Its published score (quoted)", *(EP_QUOTED[n][unseen] for n in options.graphs)])
    protocol = (
        "The same, but each fit is made without the test nodes. DGI is left out, and the published "
        "form embeds every node from its neighbours alone."
        if unseen
        else f"One-vs-rest logistic regression on {options.seeds} random splits with 1,000 "
        "validation and 1,000 test nodes, and a new fit for each, except of DGI. The published "
        'form has `attributes="words"` and `readout="own"`, and the validation nodes of the first '
        f"{TUNING_SPLITS} splits chose its margin from {', '.join(map(str, MARGINS))}."
    )
    title = f"20 labels a class, test nodes {'unseen' if unseen else 'seen'}"
    harness.print_section(title, protocol, ["Method", *options.graphs], rows)


def print_links(get: partial, options: Namespace) -> None:
    def cell(method: str, name: str) -> str:
        runs = [get(scores.links, method, name, seed) for seed in few_seeds(options)]
        return harness.mean_and_deviation(runs)

    names = [name for name in options.graphs if name != "PubMed"]
    harness.print_section(
        "Link prediction",
        "AUC of cosine similarity between a tenth of the edges, hidden before fitting, and as many "
        f"non-edges, on {len(few_seeds(options))} splits.",
        ["Method", *names],
        [[method, *(cell(method, name) for name in names)] for method in (*COMPARED, "DGI")],
    )


def main() -> None:
    options = page.parser(__doc__, GRAPHS, seeds=10).parse_args()
    get = partial(page.get, harness.Results("embedding-citation", options), options)
    page.begin(
        "Quoted figures are from Veličković et al. (2019) for DGI, and from García-Durán and "
        "Niepert (2017) for `EmbeddingPropagation`. These graphs chose both models' defaults.",
        page.methods(options),
    )
    print_public(get, options)
    for unseen in False, True:
        print_by_class(get, unseen, options)
    print_links(get, options)
    print_dgi_epochs(options)


if __name__ == "__main__":
    main()
