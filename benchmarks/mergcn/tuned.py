"""MERGCN, GCN and GAT, each tuned by the same search."""

import argparse
from dataclasses import replace
from statistics import mean, stdev
from typing import NamedTuple

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.mergcn.search import LAYER_CHOICES, MOST_TRIAL_EPOCHS, Run, Search, runs, search
from benchmarks.mergcn.settings import RECIPES, Settings, as_toml, read_settings

# The numbers of splits for a trial and for the final score. The cheapest graph comes first.
SPLITS = {"squirrel": (3, 10), "Tolokers": (1, 5), "Computers": (1, 3), "minesweeper": (1, 3)}
QUOTED = {
    "GCN": {"squirrel": "45.0 ± 1.6", "Computers": "94.0 ± 0.1", "minesweeper": "97.9 ± 0.2"},
    "GAT": {"squirrel": "41.7 ± 2.1", "Computers": "94.1 ± 0.4", "minesweeper": "97.7 ± 0.7"},
}
INTRODUCTION = f"""\
All three models have the architecture of Luo et al. (2024), *Classic GNNs are Strong Baselines*:
each layer has an optional linear skip and norm, then ReLU and dropout, and a linear map gives the
logits. No edge is dropped. GCN and GAT are PyG's layers after `accelerate`.

Every model starts from the same settings, and gives each in turn the value with the best validation
score. The `search` table of a graph's [recipe](../mergcn/recipes) lists them. Before those,
`MERGCN` chooses the variant of its eight heads and GAT its number of heads, so GCN has two trials
fewer. Every run stops early, and is tested at its best epoch on validation data. A trial has at
most {MOST_TRIAL_EPOCHS} epochs.

Scores are mean ± standard deviation over splits, each with a seed of its own: ROC AUC on
minesweeper and Tolokers, and otherwise accuracy. The splits are the public ones, and on Computers
random ones with 60% of the nodes for training and 20% for validation. The trials use the first of
them, whose validation nodes may be test nodes of a later one. The quoted rows are from the results
in Luo et al.'s repository, after a wider search, and on Computers from one split of their own.

Times are the CPU time of a process with an allocator that keeps large blocks, on a machine that had
other work. They include validation, and leave out loading the data and compiling the kernels.
"""


class Outcome(NamedTuple):
    search: Search
    # The runs on all splits, with the first settings and with the chosen ones
    before: list[Run]
    final: list[Run]


class Comparison(NamedTuple):
    outcomes: dict[str, Outcome]
    control: list[Run]


def tune(dataset: str, model: str, options: argparse.Namespace) -> Outcome:
    trial_splits, final_splits = SPLITS[dataset]
    found = search(dataset, model, trial_splits, options)
    both = (
        runs(dataset, model, each, final_splits, options) for each in (found.start, found.chosen)
    )
    return Outcome(found, *both)


def compare(dataset: str, options: argparse.Namespace) -> Comparison:
    outcomes = {model: tune(dataset, model, options) for model in LAYER_CHOICES}
    # GCN has no variant. With the default one, the runs that it already has can serve.
    settings = replace(outcomes["MERGCN"].search.chosen, variant=Settings.variant)
    return Comparison(outcomes, runs(dataset, "GCN", settings, SPLITS[dataset][1], options))


def tune_all(options: argparse.Namespace) -> dict[str, Comparison]:
    """With `--stored`, a graph is left out unless all its runs are there."""
    comparisons = {}
    for dataset in options.datasets:
        try:
            comparisons[dataset] = compare(dataset, options)
        except LookupError:
            if not options.stored:
                raise
    return comparisons


def score(final: list[Run]) -> str:
    return harness.mean_and_deviation([run["test"] for run in final])


def lead(ours: list[Run], theirs: list[Run]) -> str:
    """The mean difference on the same split, and its standard error."""
    gaps = [one["test"] - other["test"] for one, other in zip(ours, theirs, strict=True)]
    return f"{mean(gaps):+.1f} ± {stdev(gaps) / len(gaps) ** 0.5:.1f}"


def total(key: str, some_runs: list[Run]) -> float:
    return sum(run[key] for run in some_runs)


def print_scores(comparisons: dict[str, Comparison]) -> None:
    def column(dataset: str) -> dict[str, object]:
        outcomes, control = comparisons[dataset]
        final = {model: each.final for model, each in outcomes.items()} | {"Control": control}
        ours, *peers = final
        return {
            **{model: score(each) for model, each in final.items()},
            **{f"{ours} minus {peer}": lead(final[ours], final[peer]) for peer in peers},
            **{f"{model} before the search": score(x.before) for model, x in outcomes.items()},
            **{f"{peer}, quoted": QUOTED[peer].get(dataset, "") for peer in QUOTED},
            "Splits": SPLITS[dataset][1],
        }

    text = (
        "The control is GCN with the settings that `MERGCN` chose, and shows what the walks add. "
        "A difference is the mean over the same splits, ± its standard error."
    )
    print_columns("Test scores", text, {dataset: column(dataset) for dataset in comparisons})


def print_search(dataset: str, outcomes: dict[str, Outcome]) -> None:
    def step(found: Search, name: str) -> str:
        return ", ".join(
            ("**{}: {:.1f}**" if value == getattr(found.chosen, name) else "{}: {:.1f}").format(
                value, merit
            )
            for value, merit in found.steps.get(name, {}).items()
        )

    def column(found: Search, before: list[Run], final: list[Run]) -> dict[str, object]:
        epoch = total("seconds", before) / total("epochs", before)
        times = {
            "An epoch before the search (ms)": 1e3 * epoch,
            "The search (min)": sum(total("seconds", trial) for trial in found.trials) / 60,
            "A final run (s)": total("seconds", final) / len(final),
        }
        return {
            **{f"`{name}`": step(found, name) for name in names},
            "Trials": len(found.trials),
            "Epochs of a final run": round(total("epochs", final) / len(final)),
            **{name: harness.figure(value) for name, value in times.items()},
        }

    searched = (name for each in outcomes.values() for name in each.search.steps)
    names = dict.fromkeys([*(name for own in LAYER_CHOICES.values() for name in own), *searched])
    splits = SPLITS[dataset][0]
    text = (
        f"Each step's values with their validation scores on {splits} split{'s' * (splits > 1)}. "
        "The choice is bold."
    )
    print_columns(dataset, text, {model: column(*each) for model, each in outcomes.items()})


def print_columns(title: str, text: str, columns: dict[str, dict[str, object]]) -> None:
    labels = next(iter(columns.values()), {})
    rows = [[label, *(column[label] for column in columns.values())] for label in labels]
    harness.print_section(title, text, ["", *columns], rows)


def print_shipped(options: argparse.Namespace) -> None:
    def cell(dataset: str, model: str) -> str:
        (settings,) = read_settings(f"tuned/{dataset}", model)
        return score(runs(dataset, model, settings, SPLITS[dataset][1], options))

    shipped = [name for name in options.datasets if (RECIPES / f"tuned/{name}.toml").exists()]
    rows = [[model, *(cell(name, model) for name in shipped)] for model in LAYER_CHOICES]
    harness.print_table(["Model", *shipped], rows)


def save_recipes(dataset: str, outcomes: dict[str, Outcome]) -> None:
    chosen = {model: outcome.search.chosen for model, outcome in outcomes.items()}
    header = "# From `python -m benchmarks.mergcn.tuned --save`. settings.py has the defaults.\n\n"
    (RECIPES / "tuned" / f"{dataset}.toml").write_text(header + as_toml(chosen))


def argument_parser() -> argparse.ArgumentParser:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--datasets", nargs="+", choices=SPLITS, default=list(SPLITS))
    recipes = parser.add_mutually_exclusive_group()
    recipes.add_argument("--save", action="store_true", help="write the choices to recipes/tuned")
    recipes.add_argument("--shipped", action="store_true", help="score those, without a search")
    return parser


def main() -> None:
    options = argument_parser().parse_args()
    if options.shipped:
        timing.apart(True, print_shipped, options)
        return
    comparisons = timing.apart(True, tune_all, options)
    print(INTRODUCTION)
    if missing := [name for name in options.datasets if name not in comparisons]:
        print(f"Not measured yet: {', '.join(missing)}.\n")
    print_scores(comparisons)
    for dataset, (outcomes, _) in comparisons.items():
        print_search(dataset, outcomes)
        if options.save:
            save_recipes(dataset, outcomes)


if __name__ == "__main__":
    main()
