"""One layer at several sizes: SERWConv beside PyG's GCNConv, and our GATConv beside DGL's."""

import argparse
import gc
import json
import subprocess
from functools import partial
from pathlib import Path

import torch

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.accelerate.timing import AS_WRITTEN, OURS, Figures
from benchmarks.layer import steps
from benchmarks.layer.cases import CASES, Case
from pyg_mer import GATConv

SIZES = "Nodes; edges; layer"
TIME_CAPTION = f"""\
Forward and backward, on random graphs. `SERWConv` gets a plain `edge_index`, and PyG's layer is a
`GCNConv` of the same width. With "new graphs" every step meets a graph that the layer does not
hold, so `SERWConv` sorts it and derives its weights each time.

{timing.PYGS_CASES.strip()}"""
MEMORY_CAPTION = """\
The peak from before the layer exists, with its input and all that it keeps of the graph. PyG's
least is over the three forms of the graph."""
DGL_CAPTION = """\
Forward and backward. DGL runs in an environment of its own, on a graph that was sorted beforehand.
Both get the allocator that keeps large blocks."""


def all_milliseconds(options: argparse.Namespace, at_its_best: bool) -> list[Figures]:
    results, key = harness.Results("layer", options), [at_its_best, torch.get_num_threads()]
    return [
        results.get([case, *key], steps.milliseconds, case, options.device, at_its_best)
        for case in options.cases
    ]


def mebibytes(case: Case, device: torch.device) -> Figures:
    figures = {}
    for name, set_up in steps.set_ups(case, device, at_its_best=True).items():
        gc.collect()  # An earlier layer would share what it keeps.
        figures[name] = max(harness.peaks_of_steps(set_up, min(case.graphs, 4), device))
    return figures


def memory_row(case: Case, options: argparse.Namespace) -> list[object]:
    found = harness.Results("layer", options).get([case, "MiB"], mebibytes, case, options.device)
    peers = found[AS_WRITTEN], found[timing.fastest_peer(found)]
    return [case, harness.figure(found[OURS]), *(harness.with_ratio(n, found[OURS]) for n in peers)]


def beside_dgl(case: Case, options: argparse.Namespace) -> list[float]:
    make = partial(GATConv, case.width, case.channels, case.heads)
    ours = timing.milliseconds({OURS: steps.set_up(case, options.device, make)}, options.device)
    command = [options.dgl, "-m", "benchmarks.layer.dgl_peer", json.dumps(case)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    return [ours[OURS], float(printed.split()[-1])]


def dgl_rows(options: argparse.Namespace) -> list[list[object]]:
    results, rows = harness.Results("layer", options), []
    for case in options.cases:
        key = [case, "DGL", torch.get_num_threads()]
        if case.graphs == 1 and (key in results if options.stored else options.dgl):
            ours, theirs = results.get(key, beside_dgl, case, options)
            rows.append([case, harness.figure(ours), harness.with_ratio(theirs, ours)])
    return rows


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--most-edges", type=int, default=2_000_000, help="skips larger graphs")
    parser.add_argument("--dgl", type=Path, help="the python of an environment that has DGL")
    options = parser.parse_args()
    options.cases = [case for case in CASES if case.edges <= options.most_edges]
    runs = [timing.apart(keep, all_milliseconds, options, keep) for keep in (False, True)]
    harness.print_section(
        "Time of SERWConv",
        TIME_CAPTION,
        [f"{SIZES} (ms)", *timing.COLUMNS],
        [
            [case, *timing.beside_pyg(*pair)]
            for case, *pair in zip(options.cases, *runs, strict=True)
        ],
    )
    harness.print_section(
        "Memory of SERWConv",
        MEMORY_CAPTION,
        [f"{SIZES} (MiB)", "Ours", "PyG on `edge_index`", "PyG's least"],
        [memory_row(case, options) for case in options.cases],
    )
    if rows := timing.apart(True, dgl_rows, options):
        harness.print_section("GATConv", DGL_CAPTION, [f"{SIZES} (ms)", "Ours", "DGL's"], rows)
