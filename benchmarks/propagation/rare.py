"""Finding a class that holds 1 to 2% of the nodes, and ranking tags of which a node has several."""

import argparse
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import scipy.io
import torch
from scipy.sparse import csgraph
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix

from benchmarks.harness import Results, argument_parser, print_table
from benchmarks.propagation.data import Graph, neighbor_graph, read_graph, read_points
from benchmarks.propagation.methods import ours, pyg
from benchmarks.propagation.protocol import VALIDATION_SEED, average_precision, draw_labels, others
from pyg_mer import ImbalancedLabelPropagation

CLOUDS, GRAPHS = ("digits", "USPS", "Wikipedia"), ("Cora", "PubMed", "DBLP", "Wiki", "Computers")
SHARE, LABELS, MOST_CLASSES = 0.015, 200, 5
ALPHAS = (0.5, 0.9, 0.99)


@cache
def task(name: str, positive: int, options: tuple) -> Graph:
    """One class against the rest, with all but a few of its nodes removed."""
    root, device = options
    whole = read_graph(name, root, device)
    rare = (whole.y == positive).cpu().numpy()
    members, kept = np.flatnonzero(rare), ~rare
    size = round(SHARE * kept.sum())
    if name in CLOUDS:
        kept[np.random.default_rng(0).permutation(members)[:size]] = True
        x, _, metric = read_points(name, root)
        edge_index, weight = neighbor_graph(x[kept], metric)
        y = torch.from_numpy(rare[kept]).long()
        return Graph(y.to(device), edge_index.to(device), weight.float().to(device))
    # A random few would have no links among them, so a connected patch is kept.
    within = whole.matrix[members][:, members]
    component = csgraph.connected_components(within)[1]
    start = np.flatnonzero(component == np.bincount(component).argmax())[0]
    kept[members[csgraph.breadth_first_order(within, start)[0][:size]]] = True
    data = Data(
        y=torch.from_numpy(rare).long(), edge_index=whole.edge_index.cpu(), num_nodes=len(rare)
    )
    data = data.subgraph(torch.from_numpy(kept)).to(device)
    return Graph(data.y, data.edge_index, None)


def measure(name: str, positive: int, seed: int, options: tuple) -> dict[str, float]:
    graph = task(name, positive, options)
    nodes = draw_labels(graph.y, LABELS, seed)
    rest = others(nodes, len(graph.y))
    truth, found = graph.y[rest] == 1, ours(graph, nodes)[rest]
    alone = ImbalancedLabelPropagation().solve(
        graph.y, graph.edge_index, nodes[graph.y[nodes] == 1], graph.edge_weight
    )
    peers = {str(alpha): pyg(graph, nodes, alpha)[rest] for alpha in ALPHAS}
    columns = {"ours": found, "ranking": alone.ranking[rest], **peers}
    return {
        **{method: average_precision(scores[:, 1], truth) for method, scores in columns.items()},
        "flagged": float(found.argmax(1).sum() / truth.sum()),
        "flagged by PyG": float(peers["0.9"].argmax(1).sum() / truth.sum()),
    }


def rare_row(name: str, results: Results, options: argparse.Namespace) -> list[str]:
    place = options.root, options.device
    sizes = read_graph(name, *place).y.bincount()
    classes = (sizes >= SHARE * sizes.sum()).nonzero().flatten().tolist()[:MOST_CLASSES]

    def runs(seeds: range) -> dict[str, np.ndarray]:
        keys = [(name, positive, seed) for positive in classes for seed in seeds]
        found = [results.get(key, measure, *key, place) for key in keys]
        return {method: np.array([run[method] for run in found]) for method in found[0]}

    validation, test = runs(range(VALIDATION_SEED, VALIDATION_SEED + 2)), runs(range(options.seeds))
    tuned = max(map(str, ALPHAS), key=lambda alpha: validation[alpha].mean())
    precisions = (f"{test[method].mean():.1f}" for method in ("ours", "ranking", "0.9", tuned))
    flagged = (
        f"{ratios.mean():.2f} ({np.mean((ratios > 1 / 3) & (ratios < 3)):.0%})"
        for ratios in (test["flagged"], test["flagged by PyG"])
    )
    return [name, *precisions, *flagged]


def tag_rows(options: argparse.Namespace) -> list[list[str]]:
    file = scipy.io.loadmat(options.root / "unattributed" / "blogcatalog.mat")
    tags = torch.tensor(file["group"].toarray()).float().to(options.device)
    graph = Graph(tags, from_scipy_sparse_matrix(file["network"])[0].to(options.device), None)

    def precision(method: Callable[[Graph, Tensor], Tensor], share: float, seed: int) -> np.ndarray:
        """Of all pairs of a node and a tag, and the mean of each tag's."""
        drawn = np.random.default_rng(seed).random(len(tags)) < share
        mask = torch.from_numpy(drawn).to(options.device)
        scores, truth = method(graph, mask)[~mask], tags[~mask] == 1
        by_tag = [
            average_precision(s, t) for s, t in zip(scores.T, truth.T, strict=True) if t.any()
        ]
        return np.array([average_precision(scores.flatten(), truth.flatten()), np.mean(by_tag)])

    rows = []
    for share in (0.1, 0.5):
        candidates = [partial(pyg, alpha=alpha) for alpha in ALPHAS]
        tuned = max(candidates, key=lambda method: precision(method, share, VALIDATION_SEED).sum())
        found = (
            np.mean([precision(method, share, seed) for seed in range(3)], axis=0)
            for method in (partial(ours, multilabel=True), tuned)
        )
        rows.append([f"{share:.0%}", *("{:.1f} / {:.1f}".format(*each) for each in found)])
    return rows


def main() -> None:
    options = argument_parser(__doc__, seeds=10).parse_args()
    results = Results("propagation-rare", options)
    header = ["Data", "Defaults", "`ranking`", "PyG, 0.9", "PyG, tuned", "Flagged", "By PyG, 0.9"]
    print_table(header, [rare_row(name, results, options) for name in CLOUDS + GRAPHS])
    print_table(["Labelled", "`multilabel`", "PyG, tuned"], tag_rows(options))


if __name__ == "__main__":
    main()
