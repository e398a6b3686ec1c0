"""The search for a model's settings on a graph, which changes one setting at a time."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import mean
from typing import Any, NamedTuple

from benchmarks import harness
from benchmarks.mergcn.settings import Settings, read_choices
from benchmarks.mergcn.training import train

Run = dict[str, Any]
# What only one kind of layer has. A model chooses this first.
LAYER_CHOICES: dict[str, dict[str, list[Any]]] = {
    "MERGCN": {"variant": ["rw", "mixed", "unnorm"]},
    "GCN": {},
    "GAT": {"heads": [1, 4, 8]},
}
MOST_TRIAL_EPOCHS = 500


class Search(NamedTuple):
    chosen: Settings
    trials: dict[Settings, list[Run]]


def climb(choices: dict[str, list[Any]], merit: Callable[[Settings], float]) -> Settings:
    """Starts from the first values, and gives each setting in turn its best value."""
    best = Settings(**{name: values[0] for name, values in choices.items()})
    for name, values in choices.items():
        best = max((replace(best, **{name: value}) for value in values), key=merit)
    return best


def timed_run(dataset: str, model: str, settings: Settings, *more: Any) -> Run:
    # One epoch loads the data and compiles the kernels before the clock starts.
    train(dataset, model, replace(settings, epochs=1, validate_every=1), *more)
    start = time.process_time()
    return train(dataset, model, settings, *more) | {"seconds": time.process_time() - start}


def runs(
    dataset: str, model: str, settings: Settings, splits: int, options: argparse.Namespace
) -> list[Run]:
    results = harness.Results("mergcn-tuned", options)
    return [
        results.get(
            [dataset, model, settings.changes(), split],
            timed_run,
            *(dataset, model, settings, split, options.root, options.device),
        )
        for split in range(splits)
    ]


def search(dataset: str, model: str, splits: int, options: argparse.Namespace) -> Search:
    trials: dict[Settings, list[Run]] = {}

    def merit(settings: Settings) -> float:
        if settings not in trials:
            brief = replace(settings, epochs=min(settings.epochs, MOST_TRIAL_EPOCHS))
            trials[settings] = runs(dataset, model, brief, splits, options)
        return mean(run["validation"] for run in trials[settings])

    return Search(climb(LAYER_CHOICES[model] | read_choices(dataset, "search"), merit), trials)
