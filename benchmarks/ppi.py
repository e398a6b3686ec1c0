"""The full-size models of `examples/ppi.py`, trained whole: their test scores and wall times."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import harness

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


def measure(arguments: str, root: Path, device: torch.device) -> list[float]:
    command = [sys.executable, EXAMPLE, *arguments.split(), "--root", root]
    hide_gpus = {"CUDA_VISIBLE_DEVICES": ""} if device.type == "cpu" else {}
    printed = subprocess.check_output(command, text=True, env=os.environ | hide_gpus)
    return [float(re.search(text, printed)[1]) for text in (r"F1: ([\d.]+)", r"in (\d+) s")]


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    results, rows = harness.Results("ppi", options), []
    for model, arguments in RUNS.items():
        key = [arguments, torch.get_num_threads()]
        score, seconds = results.get(key, measure, arguments, options.root, options.device)
        rows.append([model, f"`{arguments}`", score, f"{seconds:.0f}"])
    print(CAPTION)
    harness.print_table(["Model", "Arguments", "Test micro-F1", "Seconds"], rows)


if __name__ == "__main__":
    main()
