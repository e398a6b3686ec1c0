"""The full-size models of `examples/ppi.py`, trained whole: their test scores and wall times."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.datasets import PPI

from benchmarks import harness
from benchmarks.accelerate import timing
from benchmarks.accelerate.steps import training
from benchmarks.accelerate.timing import AS_WRITTEN, OURS, Figures, Step
from examples.ppi import GAT
from pyg_mer import restore

EXAMPLE = Path(__file__).parents[1] / "examples" / "ppi.py"
RUNS = {
    "`MERGCN`": "--epochs 25",
    "GAT with `MERGCN`'s recipe": "--model GAT --norm --epochs 25 --lr 0.02",
    "The same at GAT's usual rate": "--model GAT --norm --epochs 25 --lr 0.005",
    "GAT as in PyG's example": "--model GAT --epochs 70 --lr 0.008",
}
CAPTION = """\
`examples/ppi.py` with three layers of width 1,024 and skip connections, in float32, from one seed.
The time is that of the whole training, with validation after each epoch. Both GATs run on our
`GATConv`. `MERGCN`'s recipe normalises over each graph, which saves epochs. The last row's epochs
and rate were chosen after a shorter run had scored 98.8 on the test graphs. PPI is a rebuilt copy,
so compare its scores only with each other.
"""
STEP_CAPTION = f"""\
One training step of the last row's GAT on the first training graph, with our `GATConv` and PyG's.

{timing.PYGS_CASES.strip()}"""


def measure(arguments: str, root: Path, device: torch.device) -> list[float]:
    command = [sys.executable, EXAMPLE, *arguments.split(), "--root", root]
    hide_gpus = {"CUDA_VISIBLE_DEVICES": ""} if device.type == "cpu" else {}
    printed = subprocess.check_output(command, text=True, env=os.environ | hide_gpus)
    return [float(re.search(text, printed)[1]) for text in (r"F1: ([\d.]+)", r"in (\d+) s")]


def step_milliseconds(options: argparse.Namespace, at_its_best: bool) -> Figures:
    """A training step of the same GAT on the first training graph, with our layers and PyG's."""
    data = PPI(options.root / "PPI")[0].to(options.device)

    def step(change: Callable, graph: object) -> Step:
        return training(
            change(GAT(options.width, norm=False)).to(options.device),
            lambda model: F.binary_cross_entropy_with_logits(model(data.x, graph, None), data.y),
        )

    matrices = timing.matrices(data.edge_index, data.num_nodes, False) if at_its_best else {}
    steps = {OURS: step(lambda model: model, data.edge_index)} | {
        form: step(restore, graph)
        for form, graph in ({AS_WRITTEN: data.edge_index} | matrices).items()
    }
    return timing.milliseconds(steps, options.device)


def step_row(options: argparse.Namespace) -> list[str]:
    results, key = harness.Results("ppi", options), ["step", options.width, torch.get_num_threads()]
    usual, kept = (
        results.get([*key, keep], timing.apart, keep, step_milliseconds, options, keep)
        for keep in (False, True)
    )
    return [f"Width {options.width:,}", *timing.beside_pyg(usual, kept)]


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--width", type=int, default=1024, help="of the GAT beside PyG's")
    parser.add_argument("--step-only", action="store_true", help="leave out the whole trainings")
    options = parser.parse_args()
    results, rows = harness.Results("ppi", options), []
    for model, arguments in () if options.step_only else RUNS.items():
        key = [arguments, torch.get_num_threads()]
        score, seconds = results.get(key, measure, arguments, options.root, options.device)
        rows.append([model, f"`{arguments}`", score, f"{seconds:.0f}"])
    print(CAPTION)
    harness.print_table(["Model", "Arguments", "Test micro-F1", "Seconds"], rows)
    header = ["GAT (ms)", *timing.COLUMNS]
    harness.print_section("Beside PyG", STEP_CAPTION, header, [step_row(options)])


if __name__ == "__main__":
    main()
