"""Draws labels, scores a method on them, and chooses settings on draws of their own."""

import argparse
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

from benchmarks.harness import Results
from benchmarks.propagation.data import read_graph
from benchmarks.propagation.methods import METHODS

VALIDATION_SEED = 1000  # Test draws count from 0.


class Setup(NamedTuple):
    method: str
    settings: dict[str, Any] = {}  # noqa: RUF012
    weights: dict[str, Any] = {}  # noqa: RUF012

    def describe(self) -> str:
        chosen = self.weights | self.settings
        return ", ".join(f"{name}={value}" for name, value in chosen.items()) or "defaults"


@cache  # With rare classes, a draw takes many attempts.
def draw_labels(y: Tensor, count: int, seed: int) -> Tensor:
    """A uniform sample of nodes, drawn again until it holds every class, as in the thesis."""
    generator, classes = np.random.default_rng(seed), y.cpu().numpy()
    while True:
        if count <= 100:  # Small samples often miss a class, and seldom repeat a node.
            nodes = generator.integers(len(classes), size=(256, count))
        else:
            nodes = generator.choice(len(classes), (1, count), replace=False)
        complete = (np.diff(np.sort(classes[nodes])) > 0).sum(1) == classes.max()
        distinct = np.diff(np.sort(nodes)).all(1)
        if (complete & distinct).any():
            return torch.from_numpy(nodes[complete & distinct][0]).to(y.device)


def score(scores: Tensor, y: Tensor) -> list[float]:
    """Accuracy, balanced accuracy, mean average precision, then each class's recall, in percent."""
    scores, y = scores.cpu(), y.cpu()
    right = (scores.argmax(1) == y).double() * 100
    recall = y.bincount(right) / y.bincount()
    precision = np.mean([average_precision(scores[:, c], y == c) for c in y.unique()])
    return [float(right.mean()), float(recall.nanmean()), precision, *recall.tolist()]


def average_precision(scores: Tensor, truth: Tensor) -> float:
    return 100 * float(average_precision_score(truth.numpy(force=True), scores.numpy(force=True)))


def others(nodes: Tensor, size: int) -> Tensor:
    return torch.ones(size, dtype=torch.bool, device=nodes.device).index_fill(0, nodes, False)


class Trials:
    """Runs setups on seeded draws, and remembers the scores."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options, self.results = options, Results(f"propagation-{name}", options)

    def sizes(self, name: str) -> list[int]:
        """The number of nodes in each class."""
        return self.results.get(name, self._sizes, name)

    def count(self, name: str, per_class: int) -> int:
        return per_class * len(self.sizes(name))

    def test(self, name: str, count: int, setup: Setup) -> np.ndarray:
        """A row of `score` on the unlabelled nodes for every seed."""
        return self._run(name, count, setup, range(self.options.seeds))

    def validate(self, name: str, count: int, setup: Setup, draws: int) -> np.ndarray:
        return self._run(name, count, setup, range(VALIDATION_SEED, VALIDATION_SEED + draws))

    def choose(
        self, name: str, counts: Sequence[int], setups: Sequence[Setup], draws: int
    ) -> Setup:
        """The setup with the best mean of accuracy and balanced accuracy in validation."""

        def merit(setup: Setup) -> float:
            return sum(self.validate(name, count, setup, draws)[:, :2].mean() for count in counts)

        return max(setups, key=merit) if len(setups) > 1 else setups[0]

    def _run(self, name: str, count: int, setup: Setup, seeds: range) -> np.ndarray:
        key = name, count, setup, (seeds.start, seeds.stop)
        return np.array(self.results.get(key, self._measure, name, count, setup, seeds))

    def _sizes(self, name: str) -> list[int]:
        return read_graph(name, self.options.root, self.options.device).y.bincount().tolist()

    def _measure(self, name: str, count: int, setup: Setup, seeds: range) -> list[list[float]]:
        print(name, count, setup.method, setup.describe(), file=sys.stderr)
        graph = read_graph(name, self.options.root, self.options.device, **setup.weights)
        runs = []
        for seed in seeds:
            nodes = draw_labels(graph.y, count, seed)
            rest = others(nodes, len(graph.y)).cpu()
            scores = METHODS[setup.method](graph, nodes, **setup.settings)
            runs.append(score(scores.cpu()[rest], graph.y.cpu()[rest]))
        return np.round(runs, 2).tolist()
