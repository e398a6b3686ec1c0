"""Runs the tests on the GPU, then the GPU benchmarks, and writes their tables to one file."""

import subprocess
import sys

import torch

from benchmarks import harness

BENCHMARKS = [
    ["benchmarks.layer", "--sizes", "small"],
    ["benchmarks.layer", "--sizes", "large"],
    ["benchmarks.product", "--sizes", "large"],
    ["benchmarks.scaling"],
]


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    if not torch.cuda.is_available():
        sys.exit("No CUDA device was found. Run this on a machine with a GPU.")
    subprocess.run([sys.executable, "-m", "pytest", "-k", "cuda or triton"], check=True)
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "gpu.md"
    with path.open("w") as report:
        print(harness.environment(torch.device("cuda")), end="\n\n", file=report, flush=True)
        for benchmark in BENCHMARKS:
            command = [sys.executable, "-m", *benchmark, "--device", "cuda", "--out", options.out]
            subprocess.run(command, stdout=report, check=True)
    print(path.read_text())


if __name__ == "__main__":
    main()
