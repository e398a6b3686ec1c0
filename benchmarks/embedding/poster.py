"""The poster's two tables: 20 labels a class, with the test nodes seen or unseen in training."""

import statistics
from argparse import Namespace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks import harness
from benchmarks.embedding import evaluation
from benchmarks.embedding.methods import METHODS, embedding_propagation, load, stored_embedding
from pyg_mer import EmbeddingPropagation

GRAPHS = ("Cora", "CiteSeer", "PubMed")
MARGINS = (1, 5, 10, 20)
TUNING_SPLITS = 2
COMPARED = ("EmbeddingPropagation", "LowRankEmbedding", "Without Z", "Smoothed SVD", "Attributes")
QUOTED = {
    "Transductive": ("78.0 ± 1.5", "71.0 ± 1.3", "79.6 ± 2.1"),
    "Inductive": ("73.1 ± 1.7", "68.6 ± 1.7", "79.9 ± 2.3"),
}
Scores = dict[str, float]


def score(z: Tensor, y: Tensor, split: evaluation.Split) -> Scores:
    result = evaluation.classify(z, y, [split], evaluation.one_vs_rest, (0.01, 0.1, 1, 10))
    return {part: values[0] for part, values in result.items()}


def poster_form(data: Data, margin: int) -> EmbeddingPropagation:
    return embedding_propagation(data, attributes="words", readout="poster", margin=margin)


def transductive(method: str | int, name: str, options: Namespace) -> list[Scores]:
    """`method` is a name, or a margin for the poster's form. One embedding serves all splits."""
    data = load(name, options.root, options.device)
    torch.manual_seed(0)
    if isinstance(method, str):
        z = stored_embedding(method, name, options)
    else:
        z = poster_form(data, method)(data)
    return [score(z, data.y, evaluation.poster_split(data.y, s)) for s in range(options.seeds)]


def inductive(method: str | int, name: str, seed: int, options: Namespace) -> Scores:
    data = load(name, options.root, options.device)
    split = evaluation.poster_split(data.y, seed)
    torch.manual_seed(seed)
    if isinstance(method, str):
        return score(evaluation.fit_without(METHODS[method], data, split.test)(data), data.y, split)
    embed = evaluation.fit_without(partial(poster_form, margin=method), data, split.test)
    return score(embed(data, inductive=True), data.y, split)


def cell(scores: list[Scores], margin: int | None = None) -> str:
    note = "" if margin is None else f" ({margin})"
    return harness.mean_and_deviation([split["test"] for split in scores]) + note


def validation(scores: list[Scores]) -> float:
    return statistics.mean(split["validation"] for split in scores)


def transductive_column(name: str, results: harness.Results, options: Namespace) -> dict[str, str]:
    def run(method: str | int) -> list[Scores]:
        key = ["transductive", method, name, options.seeds]
        return results.get(key, transductive, method, name, options)

    best = max(MARGINS, key=lambda margin: validation(run(margin)))
    column = {method: cell(run(method)) for method in (*COMPARED, "DGI")}
    return column | {"The poster's form": cell(run(best), best)}


def inductive_column(name: str, results: harness.Results, options: Namespace) -> dict[str, str]:
    def run(method: str | int, count: int = options.seeds) -> list[Scores]:
        keys = ([method, name, seed] for seed in range(count))
        return [results.get(key, inductive, *key, options) for key in keys]

    best = max(MARGINS, key=lambda margin: validation(run(margin, TUNING_SPLITS)))
    column = {method: cell(run(method)) for method in COMPARED}
    return column | {"The poster's form": cell(run(best), best)}


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=10).parse_args()
    results = harness.Results("embedding-poster", options)
    for setting, measure in ("Transductive", transductive_column), ("Inductive", inductive_column):
        columns = [measure(name, results, options) for name in GRAPHS]
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        harness.print_table([setting, *GRAPHS], [*rows, ["The poster, quoted", *QUOTED[setting]]])


if __name__ == "__main__":
    main()
