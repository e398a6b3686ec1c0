"""Training time and memory on full graphs (Table 4.5), and a plot of score against time.

It takes the epochs from the runs of `accuracy`, and times a few epochs. Run it on an idle machine.
"""

import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch

from benchmarks import harness
from benchmarks.mergcn.accuracy import argument_parser, cells, outcomes
from benchmarks.mergcn.training import measure_cost

# Validation scores to reach.
GOALS = {"Cora": 80, "CiteSeer": 71, "PubMed": 79, "PPI": 97}
COLOURS = {"rw": "tab:red", "GAT": "tab:blue", "GCN": "tab:gray"}


def time_to_goal(runs: list[dict[str, Any]], goal: float | None, clock: np.ndarray) -> str:
    """The median over the runs, if most of them got there."""
    if goal is None:
        return ""
    reached = [np.flatnonzero(np.array(run["curve"]) >= goal) for run in runs]
    median = statistics.median(clock[steps[0]] if len(steps) else np.inf for steps in reached)
    return f"{median:,.1f}" if median < np.inf else "not reached"


def plot(curves: dict[tuple[str, str, str], tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    panels = {"PubMed": ("accuracy", 74), "PPI": ("micro-F1", 85)}
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for axis, (panel, (score, lowest)) in zip(axes, panels.items(), strict=True):
        for (recipe, dataset, name), curve in curves.items():
            if dataset == panel and name in COLOURS:
                label = f"{'MERGCN' if name == 'rw' else name}, {recipe} recipe"
                axis.plot(*curve, "-" if recipe == "best" else "--", c=COLOURS[name], label=label)
        axis.set(xscale="log", xlabel="Training time (s)", ylabel=f"Best validation {score} (%)")
        axis.set(title=f"{panel} (rebuilt copy)" if panel == "PPI" else panel, ylim=(lowest, None))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options = parser.parse_args()
    results, rows, curves = harness.Results("mergcn-cost", options), [], {}
    for recipe, dataset, name in cells(options):
        settings, runs = outcomes(recipe, dataset, name, options)
        key = [dataset, name, settings.changes(), torch.get_num_threads()]
        arguments = (dataset, name, settings, 0, options.root, options.device)
        cost = results.get(key, measure_cost, *arguments)
        between = settings.validate_every * cost["epoch"] + cost["validation"]
        longest = max(len(run["curve"]) for run in runs)
        clock = cost["setup"] + between * np.arange(1, longest + 1)
        total = statistics.mean(clock[len(run["curve"]) - 1] for run in runs)
        rows.append(
            [
                *(dataset, recipe, name),
                f"{1e3 * cost['epoch']:,.1f}",
                time_to_goal(runs, GOALS.get(dataset), clock),
                f"{total:,.1f}",
                f"{cost['MiB']:,.0f}",
            ]
        )
        padded = [np.pad(run["curve"], (0, longest - len(run["curve"]))) for run in runs]
        curves[recipe, dataset, name] = clock, np.maximum.accumulate(padded, axis=1).mean(0)
    header = ["Data", "Recipe", "Model", "Epoch (ms)", "To the goal (s)", "Whole run (s)", "MiB"]
    harness.print_table(header, rows)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
