"""The measurements of the scripts of scores. None of them reads a clock."""

import statistics
from argparse import Namespace
from functools import cache
from itertools import islice
from pathlib import Path

import torch
from sklearn.metrics import f1_score
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Data

from benchmarks.embedding import dgi, evaluation, methods, unattributed_data
from benchmarks.embedding.methods import METHODS, Embed
from benchmarks.embedding.sylvester import sylvester_iteration

DGI_CHECK_EVERY = 10


def _graph(name: str, options: Namespace) -> Data:
    return methods.load(name, options.root, options.device)


def _fit_and_embed(method: str, data: Data, seed: int, dgi_epochs: int) -> Tensor:
    torch.manual_seed(seed)
    return methods.method_named(method, dgi_epochs)(data)(data)


@cache
def _dgi_embedding(name: str, epochs: int, root: Path, device: torch.device) -> Tensor:
    return _fit_and_embed("DGI", methods.load(name, root, device), 0, epochs)


def _embedding(method: str, name: str, options: Namespace, seed: int = 0) -> Tensor:
    """DGI is too slow to train again for every seed."""
    if method == "DGI":
        return _dgi_embedding(name, options.dgi_epochs, options.root, options.device)
    return _fit_and_embed(method, _graph(name, options), seed, options.dgi_epochs)


def _public(z: Tensor, data: Data, grid: tuple[float, ...] = (0.01, 0.1, 1, 10, 100)) -> float:
    splits = [evaluation.public_split(data)]
    return evaluation.classify(z, data.y, splits, evaluation.logistic, grid)["test"][0]


def public(method: str, name: str, seed: int, options: Namespace) -> list[float]:
    """Accuracy on the public split, with `C` from validation and with `C = 1`."""
    z, data = _embedding(method, name, options, seed), _graph(name, options)
    return [_public(z, data), _public(z, data, (1,))]


def dgi_epochs(
    name: str, goal: float, seed: int, most: int, options: Namespace
) -> tuple[int, float]:
    """The first check at the goal's test accuracy, or else the best check, and its accuracy."""
    data, found = _graph(name, options), {}
    torch.manual_seed(seed)
    for epoch, encoder in enumerate(islice(dgi.train(data), most), 1):
        if epoch % DGI_CHECK_EVERY == 0 or epoch == most:
            found[epoch] = round(_public(encoder.embed(data), data), 1)
            if found[epoch] >= goal:
                break
    return max(found.items(), key=lambda item: item[1])


def by_class(method: str, name: str, unseen: bool, seed: int, options: Namespace) -> list[float]:
    """Validation and test accuracy from 20 labels a class. `unseen` hides the test nodes."""
    data = _graph(name, options)
    split = evaluation.class_split(data.y, seed)
    if unseen:
        torch.manual_seed(seed)
        readout = {"inductive": True} if method.startswith("As published") else {}
        z = evaluation.fit_without(METHODS[method], data, split.test)(data, **readout)
    else:
        z = _embedding(method, name, options, seed)
    found = evaluation.classify(z, data.y, [split], evaluation.one_vs_rest, (0.01, 0.1, 1, 10))
    return found["validation"] + found["test"]


def links(method: str, name: str, seed: int, options: Namespace) -> float:
    seed_everything(seed)
    fit = methods.method_named(method, options.dgi_epochs)
    return evaluation.predict_links(fit, _graph(name, options))


def by_share(
    method: str, name: str, shares: tuple[float, ...], runs: int, labels: int, options: Namespace
) -> list[list[float]]:
    """An SVM's scores at each share, on fewer splits where they are large, then k-means's two."""
    z, y, cells = _embedding(method, name, options), _graph(name, options).y, []
    for share in shares:
        count = min(runs, max(2, int(labels / (share * len(y)))))
        splits = [evaluation.share_split(len(y), share, seed) for seed in range(count)]
        cells.append(evaluation.classify(z, y, splits, evaluation.svm, (0.1, 1, 10, 100))["test"])
    return [*cells, *evaluation.cluster(z, y, max(runs // 3, 1)).values()]


def optimum(name: str, width: int, options: Namespace) -> list[float]:
    """Our objective, duality gap and steps, and the published iteration's objective."""
    ours = METHODS[f"As published, {width} columns"](_graph(name, options)).solution
    gram, b = ours.gram.diag().cpu(), ours.similarity.cpu()
    z = sylvester_iteration(gram, b, ours.penalty_weight, steps=20)
    fit = (z * (gram @ z @ gram - 2 * b)).sum()
    theirs = float(fit + ours.penalty_weight * torch.linalg.svdvals(z).sum())
    return [ours.objective, ours.duality_gap, ours.iterations, theirs]


def held_out(method: str, name: str, runs: list[int], options: Namespace) -> list[list[float]]:
    """Accuracy at 1% and 10% labels, on these numbers of splits, and that of k-means."""
    z, y, cells = _embedding(method, name, options), _graph(name, options).y, []
    for share, count in zip((0.01, 0.1), runs, strict=True):
        # With a validation seed of 0, the validation fifth is exactly minesweeper's mines.
        splits = [evaluation.share_split(len(y), share, seed, 7) for seed in range(count)]
        grid = 0.03, 0.3, 3, 30, 300
        cells.append(evaluation.classify(z, y, splits, evaluation.logistic, grid)["test"])
    return [*cells, evaluation.cluster(z, y, 1)["ACC"]]


@torch.no_grad()
def _tags_of_ppi(embed: Embed, options: Namespace) -> list[float]:
    """Micro-F1 on the validation and the test graphs, from standardised columns."""
    train, *others = methods.load_ppi(options.root, options.device)
    seen = embed(train)
    spread, mean = torch.std_mean(seen, 0)
    used = spread > 1e-6
    seen, *unseen = ((z - mean)[:, used] / spread[used] for z in (seen, *map(embed, others)))
    predict = evaluation.fit_tags(seen, train.y)
    pairs = zip(others, unseen, strict=True)
    return [100 * f1_score(g.y.cpu(), predict(z).cpu() > 0, average="micro") for g, z in pairs]


def ppi(method: str, options: Namespace) -> list[float]:
    torch.manual_seed(0)
    return _tags_of_ppi(METHODS[method](methods.load_ppi(options.root, options.device)[0]), options)


def ppi_with_dgi(checks: list[int], options: Namespace) -> list[list[float]]:
    torch.manual_seed(0)
    epochs = dgi.train_on_graphs(methods.load_ppi(options.root, options.device)[0].to_data_list())
    return [
        _tags_of_ppi(encoder.embed, options)
        for epoch, encoder in enumerate(islice(epochs, max(checks)), 1)
        if epoch in checks
    ]


def unattributed(method: str, name: str, runs: int, options: Namespace) -> list[float]:
    """Mean micro-F1 with 10% and with 50% of the labels."""
    data = unattributed_data.load(name, options.root, options.device)
    torch.manual_seed(0)
    z = methods.WITHOUT_ATTRIBUTES[method](data)
    return [
        statistics.mean(evaluation.tag_score(z, data.y, share, seed) for seed in range(runs))
        for share in (0.1, 0.5)
    ]
