"""Wild values, gaps and tables: what the embeddings make of features as people have them."""

import statistics
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor

from benchmarks import harness
from benchmarks.embedding import evaluation, methods, page
from pyg_mer import EmbeddingPropagation, LowRankEmbedding

GRAPHS = ("Cora", "CiteSeer", "PubMed")
COMPONENTS = 32
DAMAGES: dict[str, Callable[[Tensor], Tensor]] = {
    "Clean": lambda x: x,
    "0.1% of the cells are -9999": lambda x: x.masked_fill(torch.rand_like(x) < 1e-3, -9999),
    "30% of the cells are NaN": lambda x: x.masked_fill(torch.rand_like(x) < 0.3, torch.nan),
    "30% of the rows are NaN": lambda x: x.masked_fill(torch.rand_like(x[:, :1]) < 0.3, torch.nan),
}
# Each graph's target, and whether its columns are categories.
TABLES = {
    "reed98": ("year", True),
    "cornell5": ("gender", True),
    "twitch-es": ("partner", False),
    "twitch-fr": ("partner", False),
    "twitch-ru": ("partner", False),
    "counties": ("vote_share", False),
    "bitcoin-otc": ("distrusted", False),
}
PREPARATIONS = ("DataFrame", "Imputed", "Logarithms or dummies")
GRID = (0.3, 3, 30)


def embed(model: str, x: Any, edge_index: Tensor) -> np.ndarray:
    made = (
        LowRankEmbedding()
        if model == "LowRankEmbedding"
        else EmbeddingPropagation(*x.shape, seed=0)
    )
    return made.fit_transform(x, edge_index, progress=False).cpu().numpy()


def damaged(model: str, name: str, reduced: bool, damage: str, options: Namespace) -> list[float]:
    """Validation and test accuracy, over some splits with 20 labels a class."""
    data = methods.load(name, options.root, options.device)
    x = data.x
    if reduced:
        x = x.new_tensor(PCA(COMPONENTS, random_state=0).fit_transform(x.cpu().numpy()))
    torch.manual_seed(0)
    z = torch.from_numpy(embed(model, DAMAGES[damage](x), data.edge_index))
    splits = [evaluation.class_split(data.y, seed) for seed in range(options.seeds)]
    scores = evaluation.classify(z, data.y, splits, evaluation.logistic, [1])
    return [statistics.mean(scores[part]) for part in ("validation", "test")]


def prepared(table: pd.DataFrame, are_categories: bool, preparation: str) -> Any:
    if preparation == "DataFrame":
        return table
    if preparation == "Imputed":
        return table.astype(float).fillna(table.median()).to_numpy("float32")
    if are_categories:
        return pd.get_dummies(table.astype("category"), dummy_na=True).to_numpy("float32")
    numbers = table.astype(float).fillna(table.median())
    skewed = numbers.columns[(numbers.min() >= 0) & (numbers.skew() > 1)]
    return numbers.assign(**np.log1p(numbers[skewed])).to_numpy("float32")


def on_table(name: str, preparation: str, options: Namespace) -> list[float]:
    """Validation and test scores, at the penalty that is best on the validation nodes."""
    folder, (target, are_categories) = options.root / "tables" / name, TABLES[name]
    table = pd.read_csv(folder / "nodes.csv")
    edge_index = torch.tensor(pd.read_csv(folder / "edges.csv").to_numpy().T, device=options.device)
    y = table.pop(target).to_numpy(float)
    z = embed("LowRankEmbedding", prepared(table, are_categories, preparation), edge_index)
    z, y = z[~np.isnan(y)], y[~np.isnan(y)]

    def scores(c: float, seed: int) -> list[float]:
        train, *held_out = evaluation.share_split(len(y), 0.1, seed)
        if target == "vote_share":
            guess, metric = Ridge(1 / c).fit(z[train], y[train]).predict(z), metrics.r2_score
        else:
            model = LogisticRegression(C=c, max_iter=1000).fit(z[train], y[train])
            guess, metric = model.predict(z), metrics.accuracy_score
            if not are_categories:
                guess, metric = model.decision_function(z), metrics.average_precision_score
        return [100 * metric(y[nodes], guess[nodes]) for nodes in held_out]

    return max(np.mean([scores(c, s) for s in range(options.seeds)], 0).tolist() for c in GRID)


def main() -> None:
    options = page.parser(__doc__, GRAPHS, seeds=10).parse_args()
    results = harness.Results("embedding-features", options)

    def test_score(measure: Callable[..., list[float]], *settings: Any) -> str:
        key = [measure.__name__, *settings, options.seeds]
        return f"{results.get(key, measure, *settings, options)[1]:.1f}"

    page.begin(
        f"Test scores in percent, as means over {options.seeds} splits. The validation nodes of "
        "Cora, twitch-es and counties, and of the clean components, chose the rule for wild "
        "values, and those of Cora and CiteSeer how `EmbeddingPropagation` trains on gaps. The "
        "weights of gaps and categories were not tuned on these graphs."
    )
    for model in "LowRankEmbedding", "EmbeddingPropagation":
        harness.print_section(
            f"{model} on damaged features",
            "Accuracy of logistic regression with 20 labels a class. Each graph has its words, or "
            f"their {COMPONENTS} leading principal components. Among words, 0.1% of the cells is "
            "up to four wild words for each node.",
            ["Features", *DAMAGES],
            [
                [f"{name}, {'components' if reduced else 'words'}"]
                + [test_score(damaged, model, name, reduced, damage) for damage in DAMAGES]
                for name in options.graphs
                for reduced in (True, False)
            ],
        )
    harness.print_section(
        "Tables",
        "A linear model on `LowRankEmbedding` with 10% of the labels, whose penalty a fixed fifth "
        "of the nodes chooses. The score is accuracy for `year` and `gender`, R² for `vote_share`, "
        'and otherwise average precision. "DataFrame" is what `pandas.read_csv` returns, with '
        'categories as numeric codes. "Imputed" is its array with medians in the gaps. The last '
        "column has dummies for all categories and gaps, and logarithms of skewed amounts.",
        ["Graph", "Target", *PREPARATIONS],
        [
            [name, f"`{target}`", *(test_score(on_table, name, each) for each in PREPARATIONS)]
            for name, (target, _) in TABLES.items()
        ],
    )


if __name__ == "__main__":
    main()
