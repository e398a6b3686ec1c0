"""The methods that use node features, which `x` and `prior` are compared with."""

from collections.abc import Callable
from itertools import product

import scipy.sparse
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch_geometric.nn import CorrectAndSmooth
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from benchmarks.propagation.data import Graph
from pyg_mer.sparse import SparseMatrix

EPOCHS, WIDTH = 100, 32


def accuracy(scores: Tensor, y: Tensor, nodes: Tensor) -> float:
    return float((scores[nodes].argmax(1) == y[nodes]).float().mean())


def logistic(x: Tensor | scipy.sparse.csr_array, y: Tensor, nodes: Tensor, check: Tensor) -> Tensor:
    """Logistic regression, with the `C` that does best on the nodes `check`."""
    known = x[nodes.cpu().numpy()], y[nodes].cpu()
    fits = (LogisticRegression(C=c, max_iter=300).fit(*known) for c in (1, 10, 100, 1000))
    found = (torch.from_numpy(fit.predict_proba(x)).float().to(y.device) for fit in fits)
    return max(found, key=lambda scores: accuracy(scores, y, check))


def gcn(
    x: SparseMatrix, graph: Graph, nodes: Tensor, check: Tensor, skip: bool = False,
    merit: Callable[[Tensor, Tensor, Tensor], float] = accuracy,
) -> Tensor:  # fmt: skip
    """Kipf and Welling's two layers, at the epoch that does best on the nodes `check`.

    With `skip`, each layer also has weights for the node itself.
    """
    y = graph.y
    (row, col), weight = gcn_norm(graph.edge_index, num_nodes=len(y))
    smooth = SparseMatrix.from_entries(row, col, weight, (len(y), len(y))).for_training()
    sizes = (x.shape[1], WIDTH), (WIDTH, int(y.max()) + 1)
    layers = [torch.nn.Linear(given, made * (1 + skip)) for given, made in sizes]
    first, second = layers = torch.nn.ModuleList(layers).to(y.device)
    optimizer = torch.optim.Adam(layers.parameters(), lr=0.01, weight_decay=5e-4)
    best = (-1.0, y)

    def convolve(rows: Tensor) -> Tensor:
        return (
            smooth.multiply(*(half.contiguous() for half in rows.chunk(2, 1)))
            if skip
            else smooth @ rows
        )

    for _ in range(EPOCHS):
        hidden = (convolve(x @ first.weight.T) + first.bias[:WIDTH]).relu()
        with torch.no_grad():
            logits = convolve(second(hidden))
            best = max(best, (merit(logits, y, check), logits), key=lambda each: each[0])
        optimizer.zero_grad()
        F.cross_entropy(convolve(second(F.dropout(hidden)))[nodes], y[nodes]).backward()
        optimizer.step()
    return best[1].softmax(1)


def correct_and_smooth(prior: Tensor, graph: Graph, nodes: Tensor, check: Tensor) -> Tensor:
    """PyG's, with the best of 20 settings on the nodes `check`, or else the prior itself."""
    y, best = graph.y, prior
    matrix = graph.normalised
    arguments = y[nodes], nodes, matrix, matrix.values()
    for correction, autoscale in product((0.5, 0.9), (True, False)):
        corrected = CorrectAndSmooth(30, correction, 1, 0, autoscale).correct(prior, *arguments)
        for alpha in (0.2, 0.5, 0.7, 0.8, 0.9):
            model = CorrectAndSmooth(1, 0, round(3 / (1 - alpha)), alpha)
            smoothed = model.smooth(corrected, *arguments)
            best = max(best, smoothed, key=lambda scores: accuracy(scores, y, check))
    return best
