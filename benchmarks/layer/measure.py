"""Time and peak memory of one layer, forward and backward, beside PyG's layers.

Times and their ratios are medians over several processes.
"""

import argparse
import gc
import json
import statistics
import subprocess
from pathlib import Path

import torch

from benchmarks import harness
from benchmarks.layer.cases import CASES, Case
from benchmarks.layer.steps import set_ups

Figures = dict[str, float]
# The first of each table is the layer that the others are compared with.
TABLES = [
    [
        "SERWConv", "prepared", "prepared, Triton", "Linear", "GCNConv, CSR",
        "GCNConv, SparseTensor", "GCNConv", "PyG's GATConv",
    ],
    ["GATConv", "GATConv, Triton", "PyG's GATConv", "PyG's, compiled", "DGL's"],
]  # fmt: skip
TIME_CAPTION = """\
## Time

One layer, forward and backward, on random graphs. Brackets hold the ratio to the first column.
Times and ratios are each medians over the processes, so they need not divide exactly. "Prepared"
is `SERWConv` with its weights computed beforehand, and `Linear` is the projection alone. `GCNConv`
gets its sparse matrix normalised beforehand, which is not timed. With "new graphs" every step
meets a graph that the layer does not hold. PyG's compiled layer runs in one process only, and DGL
in an environment of its own.
"""
MEMORY_CAPTION = """\
## Peak memory

It includes all that a layer keeps of the graph, and the first step includes the set-up.
"""


def dgl_milliseconds(case: Case, python: Path) -> float:
    command = [python, "-m", "benchmarks.layer.dgl_peer", json.dumps(case)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[2]).split()[-1])


def milliseconds(case: Case, options: argparse.Namespace, compiled: bool) -> Figures:
    steps = {name: set_up() for name, set_up in set_ups(case, options.device, compiled).items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step()
    # Rounds alternate between the layers, so that a drift of the machine reaches all alike.
    for _ in range(3):
        for name, step in steps.items():
            times[name] += harness.sample_seconds(step, options.device, total=0.1)
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def mebibytes(case: Case, device: torch.device) -> Figures:
    """From before the layer and its form of the graph exist, so with all that they keep."""
    figures = {}
    for name, set_up in set_ups(case, device, compiled=False).items():
        gc.collect()  # An earlier layer would share what it keeps.
        first, later = harness.peaks_of_steps(set_up, min(case.graphs, 4), device)
        figures |= {name: later, f"{name}, first step": first}
    return figures


def print_tables(unit: str, runs: dict[Case, list[Figures]], tables: list[list[str]]) -> None:
    def cell(figures: list[Figures], name: str, ours: str) -> str:
        figures = [each for each in figures if name in each]
        if not figures:
            return ""
        text = harness.figure(statistics.median(each[name] for each in figures))
        ratio = statistics.median(each[name] / each[ours] for each in figures)
        return text if name == ours else f"{text} ({ratio:.1f}x)"

    for names in tables:
        rows = {case: each for case, each in runs.items() if names[0] in each[0]}
        shown = [name for name in names if any(name in each[0] for each in rows.values())]
        harness.print_table(
            [f"Nodes; edges; layer ({unit})", *shown],
            [
                [case, *(cell(each, name, names[0]) for name in shown)]
                for case, each in rows.items()
            ],
        )


def all_milliseconds(options: argparse.Namespace, process: int) -> list[Figures]:
    results, compiled = harness.Results("layer", options), options.compiled and process == 0
    runs = []
    for case in CASES[options.sizes]:
        key = [case, process, torch.get_num_threads()]
        runs.append(dict(results.get([*key, compiled], milliseconds, case, options, compiled)))
        has_dgl = ["DGL", *key] in results if options.stored else options.dgl
        if has_dgl and case.graphs == 1 and not case.edge_features:
            runs[-1]["DGL's"] = results.get(["DGL", *key], dgl_milliseconds, case, options.dgl)
    return runs


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--sizes", choices=CASES, default="small", help="large needs 40 GiB")
    parser.add_argument("--processes", type=int, default=3)
    parser.add_argument("--compiled", action="store_true", help="also compile PyG's GATConv, once")
    parser.add_argument("--dgl", type=Path, help="the python of an environment that has DGL")
    options = parser.parse_args()
    cases = CASES[options.sizes]
    runs = [harness.apart(all_milliseconds, options, each) for each in range(options.processes)]
    print(TIME_CAPTION)
    print_tables("ms", dict(zip(cases, map(list, zip(*runs, strict=True)), strict=True)), TABLES)
    results = harness.Results("layer-memory", options)
    memory = {case: [results.get(case, mebibytes, case, options.device)] for case in cases}
    print(MEMORY_CAPTION)
    print_tables("MiB", memory, [[ours, f"{ours}, first step", *rest] for ours, *rest in TABLES])
