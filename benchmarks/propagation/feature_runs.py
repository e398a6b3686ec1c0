"""One draw of labels on a graph with features, scored for every method."""

import sys
from functools import cached_property, lru_cache
from pathlib import Path

import scipy.sparse
import torch
from sklearn.preprocessing import normalize
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.harness import load
from benchmarks.propagation.data import Graph
from benchmarks.propagation.feature_peers import correct_and_smooth, gcn, logistic
from benchmarks.propagation.protocol import draw_labels, others, score
from pyg_mer import ImbalancedLabelPropagation, LowRankEmbedding
from pyg_mer.sparse import read_features

VALIDATION_NODES = 500


class Data:
    """A whole graph with its features."""

    def __init__(self, name: str, root: Path, device: torch.device) -> None:
        self.data = data = load(name, root)[0].to(device)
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


read_data = lru_cache(1)(Data)


def measure(
    name: str, draw: tuple[int, int] | None, root: Path, device: torch.device
) -> dict[str, list[float]]:
    """`draw` holds the labels a class and the seed, or is None for the public split."""
    print(name, draw, file=sys.stderr)
    data = read_data(name, root, device)
    return data.on_public_split() if draw is None else data.on_draw(*draw)
