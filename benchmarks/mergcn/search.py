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
    start: Settings
    chosen: Settings
    # For each setting, the mean validation score of each of its values
    steps: dict[str, dict[Any, float]]
    trials: list[list[Run]]


def climb(choices: dict[str, list[Any]], trial: Callable[[Settings], list[Run]]) -> Search:
    """Starts from the first values, and gives each setting in turn its best value."""
    start = best = Settings(**{name: values[0] for name, values in choices.items()})
    trials, steps = {best: trial(best)}, {}

    def merit(settings: Settings) -> float:
        if settings not in trials:
            trials[settings] = trial(settings)
        return mean(run["validation"] for run in trials[settings])

    for name, values in choices.items():
        if len(values) > 1:
            steps[name] = {value: merit(replace(best, **{name: value})) for value in values}
            best = replace(best, **{name: max(values, key=steps[name].__getitem__)})
    return Search(start, best, steps, list(trials.values()))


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
    def trial(settings: Settings) -> list[Run]:
        brief = replace(settings, epochs=min(settings.epochs, MOST_TRIAL_EPOCHS))
        return runs(dataset, model, brief, splits, options)

    return climb(LAYER_CHOICES[model] | read_choices(dataset, "search"), trial)
