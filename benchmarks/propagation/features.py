"""`x` and `prior` beside a linear probe, a trained GCN and Correct and Smooth."""

import argparse
from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from sklearn.preprocessing import normalize
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.harness import Results, argument_parser, load, median_seconds, print_table
from benchmarks.propagation.data import Graph
from benchmarks.propagation.feature_peers import correct_and_smooth, gcn, logistic
from benchmarks.propagation.protocol import draw_labels, means, others, score
from pyg_mer import ImbalancedLabelPropagation, LowRankEmbedding
from pyg_mer.sparse import read_features

DEVELOPMENT = ("Cora", "CiteSeer", "PubMed", "Computers", "BlogCatalog")
UNSEEN = ("Wiki", "DBLP")
PER_CLASS, VALIDATION_NODES = (2, 5, 20), 500
WITH_X = ["Graph alone", "`x`", "Probe", "GCN", "Linear + C&S"]
WITH_PRIOR = [model + way for model in ("Linear", "GCN") for way in ("", " + C&S", " + `prior`")]


class Data:
    """A whole graph with its features."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.data = data = load(name, options.root)[0].to(options.device)
        self.x = data.x.to_dense()
        self.graph = Graph(data.y, remove_self_loops(to_undirected(data.edge_index))[0], None)

    @cached_property
    def embedding(self) -> Tensor:
        graph = self.x, self.graph.edge_index
        return LowRankEmbedding().fit(*graph)(*graph).cpu()

    def ours(self, nodes: Tensor, **evidence: Tensor) -> Tensor:
        return ImbalancedLabelPropagation()(self.graph.y, self.graph.edge_index, nodes, **evidence)

    def peers(self, nodes: Tensor, check: Tensor) -> dict[str, Tensor]:
        """Only these see the labels of the nodes `check`, and choose their settings on them."""
        graph, rows = self.graph, normalize(scipy.sparse.csr_array(self.x.cpu().numpy()))
        words = read_features(torch.nn.functional.normalize(self.x).to_sparse()).for_training()
        models = {
            "Linear": logistic(rows, graph.y, nodes, check),
            "GCN": gcn(words, graph, nodes, check),
        }
        found = {"Probe": logistic(self.embedding, graph.y, nodes, check), **models}
        for name, prior in models.items():
            found[f"{name} + C&S"] = correct_and_smooth(prior, graph, nodes, check)
            found[f"{name} + `prior`"] = self.ours(nodes, prior=prior)
        return found

    def compare(self, nodes: Tensor, check: Tensor, test: Tensor) -> dict[str, list[float]]:
        found = {"Graph alone": self.ours(nodes), "`x`": self.ours(nodes, x=self.x)}
        found |= self.peers(nodes, check)
        return {name: score(each[test], self.graph.y[test])[:3] for name, each in found.items()}

    def on_draw(self, per_class: int, seed: int) -> dict[str, list[float]]:
        torch.manual_seed(seed)
        y = self.graph.y
        nodes = draw_labels(y, per_class * (int(y.max()) + 1), seed)
        rest = others(nodes, len(y)).nonzero().flatten()
        rest = rest[torch.randperm(len(rest))]
        return self.compare(nodes, rest[:VALIDATION_NODES], rest[VALIDATION_NODES:])

    def on_public_split(self) -> dict[str, list[float]]:
        torch.manual_seed(0)
        masks = self.data.train_mask, self.data.val_mask, self.data.test_mask
        return self.compare(*(mask.nonzero().flatten() for mask in masks))


def print_methods(methods: list[str], groups: dict[str, list[dict]]) -> None:
    """Accuracy and mean average precision."""
    rows = [
        [group, *(means(np.array([run[m] for run in runs])[:, ::2], 2) for m in methods)]
        for group, runs in groups.items()
    ]
    print_table(["Data", *methods], rows)


def main() -> None:
    parser = argument_parser(__doc__, seeds=3)
    parser.add_argument("--time", action="store_true", help="only time `x` on the public splits")
    options = parser.parse_args()
    if options.time:
        for name in DEVELOPMENT[:3]:
            data = Data(name, options)
            work = lambda data=data: data.ours(data.data.train_mask, x=data.x)  # noqa: E731
            print(f"{name}: {median_seconds(work, options.device, 3):.2f} s")
        return
    results, runs, public = Results("propagation-features", options), {}, {}
    for name in (*DEVELOPMENT, *UNSEEN, "Actor"):
        data = Data(name, options)
        for count in PER_CLASS:
            keys = [(name, count, seed) for seed in range(options.seeds)]
            runs[name, count] = [results.get(key, data.on_draw, *key[1:]) for key in keys]
        if name in DEVELOPMENT[:3]:
            public[f"{name}, public split"] = [results.get(name, data.on_public_split)]

    def pooled(names: tuple[str, ...], counts: tuple[int, ...] = PER_CLASS) -> list[dict]:
        return [run for name in names for count in counts for run in runs[name, count]]

    summary = {"Development graphs": pooled(DEVELOPMENT), "Unseen graphs": pooled(UNSEEN)}
    print_methods(WITH_X, summary | {f"{n}, {c}": each for (n, c), each in runs.items()} | public)
    print_methods(WITH_PRIOR, summary | {name: pooled((name,)) for name, _ in runs} | public)


if __name__ == "__main__":
    main()
