"""Tasks with a rare class or with tags, and one draw of labels scored on each."""

import sys
from functools import cache

import numpy as np
import scipy.io
import torch
from scipy.sparse import csgraph
from torch_geometric.data import Data
from torch_geometric.utils import from_scipy_sparse_matrix

from benchmarks.propagation.data import Graph, neighbor_graph, read_graph, read_points
from benchmarks.propagation.methods import ours, pyg
from benchmarks.propagation.protocol import average_precision, draw_labels, others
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
    print(name, positive, seed, file=sys.stderr)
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
        "expected": float(found[:, 1].sum() / truth.sum()),
        "flagged by PyG": float(peers["0.9"].argmax(1).sum() / truth.sum()),
    }


def large_classes(name: str, options: tuple) -> list[int]:
    """Those that can be cut down to the rare share."""
    sizes = read_graph(name, *options).y.bincount()
    return (sizes >= SHARE * sizes.sum()).nonzero().flatten().tolist()[:MOST_CLASSES]


def measure_tags(share: float, seed: int, options: tuple) -> dict[str, list[float]]:
    """The average precision of all pairs of a node and a tag, and the mean of each tag's."""
    root, device = options
    file = scipy.io.loadmat(root / "unattributed" / "blogcatalog.mat")
    tags = torch.tensor(file["group"].toarray()).float().to(device)
    graph = Graph(tags, from_scipy_sparse_matrix(file["network"])[0].to(device), None)
    mask = torch.from_numpy(np.random.default_rng(seed).random(len(tags)) < share).to(device)
    truth = tags[~mask] == 1

    def precision(scores: torch.Tensor) -> list[float]:
        pairs = zip(scores.T, truth.T, strict=True)
        by_tag = [average_precision(column, has) for column, has in pairs if has.any()]
        return [average_precision(scores.flatten(), truth.flatten()), float(np.mean(by_tag))]

    found = {str(alpha): pyg(graph, mask, alpha) for alpha in ALPHAS}
    found["ours"] = ours(graph, mask, multilabel=True)
    return {method: precision(scores[~mask]) for method, scores in found.items()}
