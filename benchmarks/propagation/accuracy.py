"""Accuracy and average precision against the number of labels, beside three other libraries."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import argument_parser, load, print_table
from benchmarks.propagation.data import HETEROPHILOUS, HOMOPHILOUS, POINT_CLOUDS, Graph
from benchmarks.propagation.methods import ours, pyg
from benchmarks.propagation.protocol import Setup, Trials, means, score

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
# Our default graph was chosen for our method, and suits Poisson learning badly, so it may choose.
POISSON_GRAPHS = [
    {},
    *({"k": k, "bandwidth": b} for k in (10, 20) for b in (None, "graphlearning")),
]

Scores = dict[str, dict[str, np.ndarray]]  # data set, method: [label counts, seeds, scores]


def compare(trials: Trials, name: str, graphs: list[dict]) -> dict[str, np.ndarray]:
    counts = [trials.count(name, per_class) for per_class in PER_CLASS]
    setups = dict(OURS)
    for peer, candidates in PEERS.items():
        choice = graphs if peer == "Poisson" else [{}]
        on_graphs = [setup._replace(weights=weights) for weights in choice for setup in candidates]
        setups[peer] = trials.choose(name, counts, on_graphs, VALIDATION_DRAWS)
    print(name, "chose", {peer: setups[peer].describe() for peer in PEERS}, flush=True)
    return {
        method: np.array([trials.test(name, count, setup) for count in counts])
        for method, setup in setups.items()
    }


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
    print_table(["Mean over", *OURS, *PEERS], rows)
    print_table(["Lead of the defaults", *PEERS], leads)


def _lead(differences: np.ndarray) -> str:
    errors = differences.std(0, ddof=1) / len(differences) ** 0.5
    return " / ".join(map("{:+.1f} ± {:.1f}".format, differences.mean(0), errors))


def print_details(trials: Trials, scores: Scores, per_class: bool) -> None:
    rows, errors = [], []
    for name, methods in scores.items():
        for index, count in enumerate(trials.count(name, labels) for labels in PER_CLASS):
            rows.append([name, count, *(means(runs[index]) for runs in methods.values())])
            for method, runs in methods.items():
                error = 100 - runs[index, :, 3:].mean(0)
                errors.append([name, count, method, " ".join(map("{:.1f}".format, error))])
    print_table(["Data", "Labels", *OURS, *PEERS], rows)
    if per_class:
        print_table(["Data", "Labels", "Method", "Error of each class"], errors)


def public_split(name: str, root: Path, device: torch.device) -> list[str]:
    data = load(name, root)[0].to(device)
    graph, train = Graph(data.y, data.edge_index, None), data.train_mask

    def accuracy(scores: torch.Tensor, mask: torch.Tensor) -> float:
        return score(scores[mask], data.y[mask])[0]

    candidates = (pyg(graph, train, **setup.settings) for setup in PEERS["PyG, tuned"])
    tuned = max(candidates, key=lambda scores: accuracy(scores, data.val_mask))
    return [name, *(f"{accuracy(p, data.test_mask):.1f}" for p in (ours(graph, train), tuned))]


def main() -> None:
    parser = argument_parser(__doc__, seeds=20)
    parser.add_argument("--per-class", action="store_true", help="print every class's error")
    options = parser.parse_args()
    trials = Trials("accuracy", options)
    clouds, graphs, others = (
        {name: compare(trials, name, [{}]) for name in names}
        for names in (POINT_CLOUDS, HOMOPHILOUS, HETEROPHILOUS)
    )
    own = {name: compare(trials, name, POISSON_GRAPHS) for name in POINT_CLOUDS}
    print()
    print_means(
        {
            "All 11, same graph": clouds | graphs,
            "All 11, Poisson's choice of graph": own | graphs,
            "7 homophilous graphs": graphs,
            "4 point clouds, same graph": clouds,
            "4 point clouds, Poisson's choice": own,
        },
    )
    print_details(trials, clouds | graphs | others, options.per_class)
    splits = (public_split(name, options.root, options.device) for name in HOMOPHILOUS[:3])
    print_table(["Public split", "Defaults", "PyG, tuned"], splits)


if __name__ == "__main__":
    main()
