"""Accuracy and average precision against the number of labels, beside three other libraries."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import argument_parser, load, print_section
from benchmarks.propagation.data import HETEROPHILOUS, HOMOPHILOUS, POINT_CLOUDS, Graph
from benchmarks.propagation.methods import ours, pyg
from benchmarks.propagation.protocol import Setup, Trials, score
from benchmarks.propagation.report import (
    CHOSEN,
    DRAWS,
    THREE_SCORES,
    means,
    print_protocol,
    standard_error,
)

PER_CLASS = (2, 5, 20)
VALIDATION_DRAWS = 3
ALPHAS = (0.2, 0.5, 0.8, 0.9, 0.99)
OURS = {"Defaults": Setup("ours"), "`balanced`": Setup("ours", {"balanced": True})}
PEERS = {
    "PyG, 0.9": [Setup("pyg", {"alpha": 0.9})],
    "PyG, tuned": [Setup("pyg", {"alpha": alpha}) for alpha in ALPHAS],
    "`LabelSpreading`": [
        *(Setup("spreading", {"alpha": alpha}) for alpha in ALPHAS),
        Setup("spreading", {"alpha": 0.99, "max_iter": 1000}),
    ],
    "Poisson": [Setup("poisson")],
}
# Our default graph was chosen for our method, so the tuned peers may choose theirs.
PEER_GRAPHS = [
    {},
    *({"k": k, "bandwidth": b} for k in (10, 20) for b in (None, "graphlearning")),
]

Scores = dict[str, dict[str, np.ndarray]]  # data set, method: [label counts, seeds, scores]


def compare(trials: Trials, name: str, graphs: list[dict]) -> tuple[dict[str, np.ndarray], dict]:
    """Every method's scores, and its chosen setup."""
    counts = [trials.count(name, per_class) for per_class in PER_CLASS]
    setups = dict(OURS)
    for peer, candidates in PEERS.items():
        choice = [{}] if peer == "PyG, 0.9" else graphs
        on_graphs = [setup._replace(weights=weights) for weights in choice for setup in candidates]
        setups[peer] = trials.choose(name, counts, on_graphs, VALIDATION_DRAWS)
    scores = {
        method: np.array([trials.test(name, count, setup) for count in counts])
        for method, setup in setups.items()
    }
    return scores, setups


def print_means(groups: dict[str, Scores]) -> None:
    """Means over the data sets and label counts, and our lead with its standard error."""
    rows, leads = [], []
    for group, scores in groups.items():
        by_seed = {
            method: np.mean([one[method][..., :3] for one in scores.values()], (0, 1))
            for method in OURS | PEERS
        }
        rows.append([group, *map(means, by_seed.values())])
        leads.append([group, *(_lead(by_seed["Defaults"] - by_seed[peer]) for peer in PEERS)])
    print_section(
        "Means",
        f"{THREE_SCORES} Point clouds use our default neighbour graph, which was chosen for our "
        'method, so in the rows marked "choice" each tuned peer picks its own from five. Poisson '
        "learning is that of the `graphlearning` package.",
        ["Mean over", *OURS, *PEERS],
        rows,
    )
    print_section(
        "Lead of the defaults",
        "The defaults less each peer, in the same measures, ± the standard error over draws.",
        ["Mean over", *PEERS],
        leads,
    )


def _lead(differences: np.ndarray) -> str:
    pairs = differences.mean(0), standard_error(differences)
    return " / ".join(map("{:+.1f} ± {:.1f}".format, *pairs))


def print_details(trials: Trials, scores: Scores, per_class: bool) -> None:
    rows, errors = [], []
    for name, methods in scores.items():
        for index, count in enumerate(trials.count(name, labels) for labels in PER_CLASS):
            rows.append([name, count, *(means(runs[index]) for runs in methods.values())])
            for method, runs in methods.items():
                error = 100 - runs[index, :, 3:].mean(0)
                errors.append([name, count, method, " ".join(map("{:.1f}".format, error))])
    print_section(
        "By data set",
        f"{THREE_SCORES} All methods run on the same graph. Actor and minesweeper, whose edges "
        "say nothing about the class, are left out of the means.",
        ["Data", "Labels", *OURS, *PEERS],
        rows,
    )
    if per_class:
        header = ["Data", "Labels", "Method", "Error of each class"]
        print_section("By class", "The same runs, as each class's error.", header, errors)


def public_split(name: str, root: Path, device: torch.device) -> list[float]:
    data = load(name, root)[0].to(device)
    graph, train = Graph(data.y, data.edge_index, None), data.train_mask

    def accuracy(scores: torch.Tensor, mask: torch.Tensor) -> float:
        return score(scores[mask], data.y[mask])[0]

    candidates = (pyg(graph, train, **setup.settings) for setup in PEERS["PyG, tuned"])
    tuned = max(candidates, key=lambda scores: accuracy(scores, data.val_mask))
    return [accuracy(scores, data.test_mask) for scores in (ours(graph, train), tuned)]


def main() -> None:
    parser = argument_parser(__doc__, seeds=20)
    parser.add_argument("--per-class", action="store_true", help="print every class's error")
    options = parser.parse_args()
    trials = Trials("accuracy", options)
    same = {
        name: compare(trials, name, [{}]) for name in POINT_CLOUDS + HOMOPHILOUS + HETEROPHILOUS
    }
    free = {name: compare(trials, name, PEER_GRAPHS) for name in POINT_CLOUDS}
    scores, own = ({name: pair[0] for name, pair in each.items()} for each in (same, free))
    clouds, graphs = ({name: scores[name] for name in each} for each in (POINT_CLOUDS, HOMOPHILOUS))
    print_protocol(
        f"Each data set gets 2, 5 and 20 times as many labels as it has classes, {options.seeds} "
        "times each.",
        DRAWS,
        "Graphs are cut to their largest component, as Poisson learning needs.",
        CHOSEN,
    )
    print_means(
        {
            "All 11, same graph": clouds | graphs,
            "All 11, the peers' choice of graph": own | graphs,
            "7 homophilous graphs": graphs,
            "4 point clouds, same graph": clouds,
            "4 point clouds, the peers' choice": own,
        },
    )
    print_details(trials, scores, options.per_class)
    tuned = list(PEERS)[1:]
    print_section(
        "What the peers chose",
        f"Each chose for each data set on {VALIDATION_DRAWS * len(PER_CLASS)} validation draws. "
        "PyG takes 50 steps. A point cloud's row has the peers' choice of graph.",
        ["Data", *tuned],
        [[n, *(chosen[p].describe() for p in tuned)] for n, (_, chosen) in (same | free).items()],
    )
    rows = []
    for name in HOMOPHILOUS[:3]:
        found = trials.results.get(
            [name, "public"], public_split, name, options.root, options.device
        )
        rows.append([name, *map("{:.1f}".format, found)])
    print_section(
        "Public splits",
        "Test accuracy on the whole graphs, with PyG's `alpha` chosen on the validation nodes.",
        ["Data", "Defaults", "PyG, tuned"],
        rows,
    )


if __name__ == "__main__":
    main()
