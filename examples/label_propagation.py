"""Classifies handwritten digits and imbalanced circles from 30 labels, and draws the result."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, make_circles
from sklearn.manifold import TSNE
from sklearn.metrics import balanced_accuracy_score
from sklearn.semi_supervised import LabelSpreading

from pyg_mer import ImbalancedLabelClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", default="label-propagation.png", help="where to save the picture")
parser.add_argument("--seed", type=int, default=0, help="picks the labels")
options = parser.parse_args()
generator = np.random.default_rng(options.seed)


def hide_labels(truth: np.ndarray, keep: int = 30) -> np.ndarray:
    """Keeps a random sample of labels that holds every class. The rest become -1."""
    while True:
        y = np.where(generator.permutation(len(truth)) < keep, truth, -1)
        if set(truth) <= set(y):
            return y


problems = {
    "Digits": load_digits(return_X_y=True),
    "Circles, 20 to 1": make_circles((1000, 50), noise=0.1, factor=0.4, random_state=0),
}
models = {
    "LabelSpreading": LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=1000),
    "Defaults": ImbalancedLabelClassifier(),
    "balanced=True": ImbalancedLabelClassifier(balanced=True),
}

figure, axes = plt.subplots(2, 3, figsize=(10, 6.6), layout="constrained")
for (problem, (x, truth)), row in zip(problems.items(), axes, strict=True):
    y = hide_labels(truth)
    hidden = y < 0
    position = x if x.shape[1] == 2 else TSNE(max_iter=400, random_state=0).fit_transform(x)
    for (name, model), axis in zip(models.items(), row, strict=True):
        predicted = model.fit(x, y).transduction_
        wrong = predicted != truth
        balanced = balanced_accuracy_score(truth[hidden], predicted[hidden])
        summary = f"accuracy {1 - wrong[hidden].mean():.1%}, balanced {balanced:.1%}"
        print(f"{problem}, {name}: {summary}")

        colors = plt.cm.tab10(predicted)
        axis.scatter(*position.T, s=6, c=colors, linewidths=0)
        axis.scatter(*position[wrong].T, s=10, c="black", marker="x", linewidths=0.5, label="wrong")
        axis.scatter(*position[~hidden].T, c=colors[~hidden], edgecolors="black", label="labelled")
        axis.set(title=f"{problem}: {name}", xlabel=summary, xticks=[], yticks=[])
axes[1, 0].legend(loc="upper left")
figure.savefig(options.out, dpi=90)
print(f"Saved {options.out}")
