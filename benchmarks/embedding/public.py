"""Logistic regression on the public Planetoid splits, and link prediction."""

from argparse import Namespace

import torch
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.transforms import NormalizeFeatures

from benchmarks import harness
from benchmarks.embedding import evaluation
from benchmarks.embedding.methods import COMPARED, METHODS, load, low_rank, stored_embedding

GRAPHS = ("Cora", "CiteSeer", "PubMed")
GRID = (0.01, 0.1, 1, 10, 100)


def accuracy(z: Tensor, data: Data, grid: tuple[float, ...] = GRID) -> float:
    splits = [evaluation.public_split(data)]
    return evaluation.classify(z, data.y, splits, evaluation.logistic, grid)["test"][0]


def compare(method: str, name: str, options: Namespace) -> list[float]:
    z, data = stored_embedding(method, name, options), load(name, options.root, options.device)
    return [accuracy(z, data), accuracy(z, data, (1,))]


def vary_seed(normalized: bool, name: str, options: Namespace) -> list[list[float]]:
    data = load(name, options.root, options.device)
    data = NormalizeFeatures()(data.clone()) if normalized else data
    embeddings = (low_rank(data, seed=seed)(data) for seed in range(options.seeds))
    return [[accuracy(z, data), accuracy(z, data, (1,))] for z in embeddings]


def links(method: str, name: str, seed: int, options: Namespace) -> float:
    seed_everything(seed)
    return evaluation.predict_links(METHODS[method], load(name, options.root, options.device))


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=3).parse_args()
    results = harness.Results("embedding-public", options)
    rows = []
    for method in COMPARED:
        cells = (results.get([method, name], compare, method, name, options) for name in GRAPHS)
        rows.append([method, *(f"{tuned:.1f} / {fixed:.1f}" for tuned, fixed in cells)])
    for normalized, label in enumerate(["", " after NormalizeFeatures"]):
        rows.append([f"LowRankEmbedding{label}, mean of {options.seeds} seeds"])
        for name in GRAPHS:
            key = [normalized, name, options.seeds]
            scores = torch.tensor(results.get(key, vary_seed, normalized, name, options))
            rows[-1].append("{:.1f} / {:.1f}".format(*scores.mean(0).tolist()))
    harness.print_table(["Accuracy, C from validation / C = 1", *GRAPHS], rows)

    def auc(method: str, name: str) -> str:
        keys = ([method, name, seed] for seed in range(options.seeds))
        return harness.mean_and_deviation([results.get(key, links, *key, options) for key in keys])

    harness.print_table(
        ["Link prediction, AUC", *GRAPHS[:2]],
        [[method, *(auc(method, name) for name in GRAPHS[:2])] for method in COMPARED],
    )


if __name__ == "__main__":
    main()
