"""Scores embeddings on classification, clustering and link prediction. Scores are percentages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.base import ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity, normalize
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from benchmarks.embedding.methods import Embed, Method
from pyg_mer.linalg.dense import linear

Classifier = Callable[[float], ClassifierMixin]


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def svm(c: float) -> ClassifierMixin:
    return LinearSVC(C=c, dual=False, tol=1e-2)


def logistic(c: float) -> ClassifierMixin:
    return LogisticRegression(C=c, max_iter=1000)


def one_vs_rest(c: float) -> ClassifierMixin:
    return OneVsRestClassifier(LogisticRegression(C=c, solver="liblinear"))


def fit_tags(z: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
    """Logistic regression at C = 1 for all tags at once. One by one, scikit-learn is far slower."""
    weight = z.new_zeros(y.size(1), z.size(1), requires_grad=True)
    bias = y.mean(0).logit(eps=1e-4).requires_grad_()
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = binary_cross_entropy_with_logits(linear(z, weight) + bias, y, reduction="sum")
        value = (value + weight.square().sum() / 2) / len(z)
        value.backward()
        return value

    optimizer.step(loss)
    return lambda rows: (rows @ weight.T + bias).detach()


def tag_score(z: Tensor, y: Tensor, share: float, seed: int) -> float:
    """Micro-F1 on unit rows, where each test node is given as many tags as it has."""
    z, order = normalize(z), torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    train, test = order.tensor_split([round(share * len(y))])
    ranks = fit_tags(z[train], y[train])(z[test]).argsort(1, descending=True).argsort(1)
    return 100 * float(y[test][ranks < y[test].sum(1, keepdim=True)].mean())


def public_split(data: Data) -> Split:
    masks = data.train_mask, data.val_mask, data.test_mask
    return Split(*(np.flatnonzero(mask.cpu()) for mask in masks))


def share_split(num_nodes: int, share: float, seed: int, validation_seed: int = 0) -> Split:
    """Trains on `share` of all nodes. One fifth validates in every split, and is never tested."""
    order = np.random.default_rng(validation_seed).permutation(num_nodes)
    validation, rest = np.split(order, [num_nodes // 5])
    rest = np.random.default_rng([1, seed]).permutation(rest)
    train, test = np.split(rest, [round(share * num_nodes)])
    return Split(train, validation, test)


def class_split(y: Tensor, seed: int) -> Split:
    """20 nodes a class, 1,000 to validate and 1,000 to test."""
    order = np.random.default_rng(seed).permutation(len(y))
    labels = y.cpu().numpy()[order]
    train = np.concatenate([order[labels == label][:20] for label in np.unique(labels)])
    rest = order[~np.isin(order, train)]
    return Split(train, rest[:1000], rest[1000:2000])


def as_matrix(z: Tensor) -> np.ndarray | scipy.sparse.csr_matrix:
    """Without all-zero columns, and sparse if that is faster."""
    matrix = z[:, z.any(0)].cpu().numpy()
    return scipy.sparse.csr_matrix(matrix) if (matrix != 0).mean() < 0.2 else matrix


def classify(
    z: Tensor, y: Tensor, splits: Sequence[Split], classifier: Classifier, grid: Sequence[float]
) -> dict[str, list[float]]:
    """Accuracy, which equals micro-F1, on each split. The first fifth of them choose `C`."""
    matrix, labels = as_matrix(z), y.cpu().numpy()

    def scores(c: float, split: Split) -> list[float]:
        model = classifier(c).fit(matrix[split.train], labels[split.train])
        correct = model.predict(matrix) == labels
        return [100 * correct[nodes].mean() for nodes in (split.validation, split.test)]

    first = max(len(splits) // 5, 1)
    tried = {c: [scores(c, split) for split in splits[:first]] for c in grid}
    best = max(grid, key=lambda c: sum(validation for validation, _ in tried[c]))
    validation, test = zip(*tried[best], *(scores(best, s) for s in splits[first:]), strict=True)
    return {"validation": list(validation), "test": list(test)}


def cluster(z: Tensor, y: Tensor, runs: int) -> dict[str, list[float]]:
    """Accuracy under the best matching, and NMI, of k-means with five starts a run."""
    matrix, labels = as_matrix(z), y.cpu().numpy()
    result: dict[str, list[float]] = {"ACC": [], "NMI": []}
    for seed in range(runs):
        found = KMeans(len(np.unique(labels)), n_init=5, random_state=seed).fit_predict(matrix)
        table = metrics.cluster.contingency_matrix(labels, found)
        result["ACC"].append(100 * table[linear_sum_assignment(-table)].sum() / len(labels))
        result["NMI"].append(100 * metrics.normalized_mutual_info_score(labels, found))
    return result


def predict_links(method: Method, data: Data) -> float:
    """The AUC of cosine similarity on a tenth of the edges, hidden from `method`, and non-edges."""
    graph = Data(data.x, data.edge_index)
    test = RandomLinkSplit(num_val=0, num_test=0.1, is_undirected=True)(graph)[2]
    visible = Data(test.x, test.edge_index)
    similarity = cosine_similarity(*method(visible)(visible)[test.edge_label_index])
    return 100 * metrics.roc_auc_score(test.edge_label.cpu(), similarity.cpu())


def fit_without(method: Method, data: Data, hidden: np.ndarray) -> Embed:
    """Fits without the `hidden` nodes. The result embeds `data` whole, in its own order."""
    is_hidden = torch.zeros(data.num_nodes, dtype=torch.uint8, device=data.x.device)
    is_hidden[hidden] = 1
    order = is_hidden.argsort(stable=True)
    position = order.argsort()

    def hidden_last(graph: Data) -> Data:
        return Data(graph.x[order], position[graph.edge_index])

    seen = torch.arange(data.num_nodes - len(hidden), device=order.device)
    embed = method(hidden_last(data).subgraph(seen))
    return lambda graph, **readout: embed(hidden_last(graph), **readout)[position]
