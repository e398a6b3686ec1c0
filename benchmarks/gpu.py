"""Runs the tests on the GPU, then the GPU benchmarks, and writes all their output to one file.

Every step has a share of eight minutes, and inherits what earlier ones left. One that fails or
runs out is reported, and the rest go on. Results are kept, so another run resumes where it stopped.
"""

import subprocess
import sys
import time
from typing import TextIO

import torch

from benchmarks import harness, store

TOTAL_SECONDS = 470
TESTS = "pytest -q --tb=short -p no:cacheprovider"
# Each with its share of the time. What decides the default kernel comes first.
STEPS = [
    (f"{TESTS} tests/sparse/test_triton_kernel.py", 2),
    (f"{TESTS} -k cuda --ignore tests/test_examples.py", 4),
    ("benchmarks.layer --processes 1 {options}", 3),
    ("benchmarks.layer --processes 1 --sizes large {options}", 2),
    ("benchmarks.mergcn.kernels {options}", 3),
    ("benchmarks.entry_points --here {options}", 2),
    ("benchmarks.scaling --nodes 1000000 {options}", 2),
]


def run_steps(commands: list[tuple[list[str], float]], seconds: float, report: TextIO) -> int:
    """Returns the number of steps that did not succeed."""
    deadline, failures = time.monotonic() + seconds, 0
    for position, (command, share) in enumerate(commands):
        shares_left = sum(later for _, later in commands[position:])
        limit = (deadline - time.monotonic()) * share / shares_left
        print(f"\n## {' '.join(command)}\n", file=report, flush=True)
        try:
            done = subprocess.run(
                [sys.executable, *command], stdout=report, stderr=subprocess.STDOUT, timeout=limit
            )
            outcome = f"Failed with status {done.returncode}." if done.returncode else ""
        except subprocess.TimeoutExpired:
            outcome = f"Stopped after {limit:.0f} s."
        print(outcome, file=report, flush=True)
        failures += bool(outcome)
    return failures


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    if not torch.cuda.is_available():
        sys.exit("No CUDA device was found. Run this on a machine with a GPU.")
    shared = ["--device", "cuda", "--root", str(options.root), "--out", str(options.out)]
    shared += ["--remeasure"] * options.remeasure
    commands = [
        (["-m", *step.removesuffix("{options}").split(), *shared * step.endswith("}")], share)
        for step, share in STEPS
    ]
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "gpu.txt"
    with path.open("w") as report:
        print(store.environment(torch.device("cuda")), file=report, flush=True)
        failures = run_steps(commands, TOTAL_SECONDS, report)
    print(path.read_text())
    sys.exit(f"{failures} of {len(STEPS)} steps did not succeed." if failures else 0)


if __name__ == "__main__":
    main()
