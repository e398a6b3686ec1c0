"""Graphs with features, and one draw of labels scored for the blend and for its tuned peers."""

import sys
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.preprocessing import normalize, quantile_transform
from torch import Tensor
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.harness import LOADERS, load
from benchmarks.propagation.data import Graph
from benchmarks.propagation.feature_peers import accuracy, gcn
from benchmarks.propagation.protocol import draw_labels
from pyg_mer import ImbalancedLabelPropagation, ValuePropagation
from pyg_mer.sparse import read_features

VALIDATION_NODES, COMPONENTS, TREES = 500, 48, 50
BOOSTING = [{"max_leaf_nodes": 4, "min_samples_leaf": 2}, {"max_leaf_nodes": 24}]
SCHOOLS = ("reed98", "cornell5")


class Task:
    """A data set of the harness, or `table/column` from the folder `tables`."""

    def __init__(self, name: str, root: Path) -> None:
        if name in LOADERS:
            self.data = load(name, root)[0]
            self.x, self.y, self.edges = self.data.x.to_dense(), self.data.y, self.data.edge_index
            self.numbers = scipy.sparse.csr_array(self.x.numpy())
        else:
            table, column = name.split("/")
            nodes, edges = (
                pd.read_csv(root / "tables" / table / f"{part}.csv") for part in ("nodes", "edges")
            )
            y = nodes.pop(column)
            y = y.where(y.between(2005, 2009)) if column == "year" else y
            self.x = nodes.astype("category") if table in SCHOOLS else nodes
            self.y = torch.tensor(y.values if table == "counties" else y.factorize(sort=True)[0])
            self.edges = torch.tensor(edges.to_numpy().T)
            self.numbers = scipy.sparse.csr_array(pd.get_dummies(self.x).to_numpy(np.float32))
        self.graph = Graph(self.y, remove_self_loops(to_undirected(self.edges))[0], None)

    @cached_property
    def columns(self) -> np.ndarray:
        """For boosting: the features or their leading components, neighbours' means, degrees."""
        own, matrix = self.numbers, self.graph.matrix
        if own.shape[1] > COMPONENTS:
            own = TruncatedSVD(COMPONENTS, random_state=0).fit_transform(normalize(own))
        else:
            own = own.toarray()
        return np.c_[own, normalize(matrix, "l1") @ own, np.asarray(matrix.sum(1))]

    def boosting(self, nodes: Tensor, check: Tensor) -> Tensor:
        """With the size of tree that does best on the nodes `check`."""
        models = (
            HistGradientBoostingClassifier(
                max_iter=TREES, learning_rate=0.15, max_features=0.3, l2_regularization=1,
                early_stopping=False, random_state=0, **each,
            ).fit(self.columns[nodes], self.y[nodes])
            for each in BOOSTING
        )  # fmt: skip
        found = (torch.from_numpy(model.predict_proba(self.columns)) for model in models)
        return max(found, key=lambda scores: merit(scores, self.y, check))

    def gcn(self, nodes: Tensor, check: Tensor) -> Tensor:
        """With or without a skip connection, at the epoch that does best on the nodes `check`."""
        wide = self.numbers.shape[1] > COMPONENTS
        x = normalize(self.numbers) if wide else quantile_transform(self.numbers.toarray()) * 4 - 2
        x = torch.tensor(x.toarray() if wide else x).float()
        x = read_features(x.to_sparse()).for_training()
        found = (gcn(x, self.graph, nodes, check, skip, merit) for skip in (False, True))
        return max(found, key=lambda scores: merit(scores, self.y, check))

    def ours(self, nodes: Tensor, edges: bool = True, x: bool = True) -> Tensor:
        edge_index = self.edges if edges else self.edges[:, :0]
        model = ImbalancedLabelPropagation(progress=False)
        return model(self.y, edge_index, nodes, x=self.x if x else None)

    def renumbered(self, nodes: Tensor) -> Tensor:
        order = torch.randperm(len(self.y))
        place, model = order.argsort(), ImbalancedLabelPropagation(progress=False)
        x = self.x[order] if isinstance(self.x, Tensor) else self.x.iloc[order.numpy()]
        return model(self.y[order], place[self.edges], place[nodes], x=x)[place]

    def draw(self, amount: float | None, seed: int) -> list[Tensor]:
        """Labelled, validation and test nodes: the public split, a share, or so many a class."""
        if amount is None:
            return [self.data[f"{part}_mask"].nonzero()[:, 0] for part in ("train", "val", "test")]
        known = (self.y >= 0).nonzero()[:, 0]
        count = int(amount * (len(known) if amount < 1 else self.y.max() + 1))
        nodes = known[draw_labels(self.y[known], count, seed)]
        rest = known[~torch.isin(known, nodes)]
        rest, held = rest[torch.randperm(len(rest))], min(VALIDATION_NODES, len(rest) // 3)
        return [nodes, rest[:held], rest[held:]]


read_task = lru_cache(1)(Task)


@lru_cache(1)
def warm_up(task: Task) -> None:
    """Compiles our kernels for this graph's width and classes before the clock starts."""
    task.ours(task.draw(2, 0)[0])


def merit(chances: Tensor, y: Tensor, nodes: Tensor) -> float:
    """Accuracy, or for two classes the area under the ROC curve."""
    if chances.size(1) > 2:
        return accuracy(chances, y, nodes)
    return roc_auc_score(y[nodes], chances[nodes].diff()[:, 0])


def scored(chances: Tensor, y: Tensor, nodes: Tensor) -> list[float]:
    """`merit` in percent, the log-loss, and the calibration error over ten bins in percent."""
    sureness, predicted = chances[nodes].max(1)
    excess = sureness - (predicted == y[nodes]).float()
    error = (10 * sureness).long().clamp(max=9).bincount(excess).abs().sum() / len(nodes)
    loss = -chances[nodes, y[nodes]].clamp(min=1e-9).log().mean()
    return [100 * merit(chances, y, nodes), float(loss), 100 * float(error)]


def measure(name: str, amount: float | None, seed: int, method: str, root: Path) -> list[float]:
    """`scored` and the CPU seconds. For "renumbered", the percentage of changed predictions."""
    print(name, amount, seed, method, file=sys.stderr)
    task = read_task(name, root)
    warm_up(task)
    torch.manual_seed(seed)
    nodes, check, test = task.draw(amount, seed)
    if method == "renumbered":
        changed = task.renumbered(nodes).argmax(1) != task.ours(nodes).argmax(1)
        return [100 * float(changed.float().mean())]
    methods: dict[str, Callable[[], Tensor]] = {
        "Ours": lambda: task.ours(nodes),
        "Graph alone": lambda: task.ours(nodes, x=False),
        "`x` alone": lambda: task.ours(nodes, edges=False),
        "Boosting": lambda: task.boosting(nodes, check),
        "GCN": lambda: task.gcn(nodes, check),
    }
    start = time.process_time()
    chances = methods[method]()
    seconds = time.process_time() - start
    return [*scored(chances, task.y, test), seconds]


def measure_parts(name: str, amount: int, draws: int, root: Path) -> list[list[float]]:
    """For each draw, the `merit` in percent of both inputs, of the graph alone and of `x` alone."""
    methods = "Ours", "Graph alone", "`x` alone"
    return [[measure(name, amount, seed, m, root)[0] for m in methods] for seed in range(draws)]


def measure_values(count: int, seed: int, root: Path) -> list[float]:
    """The R² of `ValuePropagation`, its own estimate of that, and the R² of untuned boosting."""
    task = read_task("counties/vote_share", root)
    known, rest = np.split(np.random.default_rng(seed).permutation(len(task.y)), [count])
    ours = ValuePropagation(progress=False).solve(task.y, task.edges, known, x=task.x)
    model = HistGradientBoostingRegressor(min_samples_leaf=5, random_state=0)
    theirs = model.fit(task.columns[known], task.y[known]).predict(task.columns[rest])
    truth = task.y[rest]
    return [r2_score(truth, ours.values[rest]), ours.estimated_r2, r2_score(truth, theirs)]
