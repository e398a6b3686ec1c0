"""Test accuracy of models that are trained to the end, with and without `accelerate`."""

import argparse

import torch
import torch.nn.functional as F

from benchmarks import harness
from benchmarks.accelerate.models import NodeClassifier, Recipe
from benchmarks.accelerate.steps import training
from pyg_mer import accelerate

RECIPES = [Recipe("Cora", conv, 2, 32, 0.6) for conv in ("GCN", "SAGE", "GATv2")]
EPOCHS = 150


def accuracy(recipe: Recipe, fast: bool, seed: int, options: argparse.Namespace) -> float:
    """At the epoch that is best on the validation nodes."""
    data = harness.load(recipe.graph, options.root)[0].to(options.device)
    torch.manual_seed(seed)
    model = NodeClassifier(recipe, data.num_features, int(data.y.max()) + 1).to(options.device)
    model, known = accelerate(model) if fast else model, data.train_mask
    step = training(
        model, lambda _: F.cross_entropy(model(data.x, data.edge_index)[known], data.y[known]),
        lr=0.01, weight_decay=5e-4,
    )  # fmt: skip
    scores = []
    for _ in range(EPOCHS // 5):
        model.train()
        for _ in range(5):
            step()
        with torch.no_grad():
            right = (model.eval()(data.x, data.edge_index).argmax(1) == data.y).float()
        scores.append([100 * float(right[mask].mean()) for mask in (data.val_mask, data.test_mask)])
    return max(scores, key=lambda pair: pair[0])[1]


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=5).parse_args()
    results = harness.Results("accelerate-scores", options)

    def cell(recipe: Recipe, fast: bool) -> str:
        runs = [(recipe, fast, seed) for seed in range(options.seeds)]
        return harness.mean_and_deviation(
            [results.get(run, accuracy, *run, options) for run in runs]
        )

    print(
        f"Test accuracy on the public split after {EPOCHS} epochs, at the epoch that is best on "
        f"validation nodes, over {options.seeds} seeds. Nothing was tuned. The two columns start "
        "from the same parameters, and draw other dropout masks.\n"
    )
    rows = [[recipe, cell(recipe, True), cell(recipe, False)] for recipe in RECIPES]
    harness.print_table(["Model", "Accelerated", "PyG"], rows)


if __name__ == "__main__":
    main()
