"""Answers in eight minutes whether this package is right and fast on a GPU.

Each step is a process with a share of the time, and inherits what earlier ones left. One that fails
or runs out is reported, and the rest go on. Every result is printed and written at once.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks import store
from benchmarks.gpu import log, summary

# Triton has processes of its own, since a bad address would spoil all later work of a process.
STEPS = {
    "values torch": 2,
    "values triton": 5,
    "timings default torch": 5,
    "timings triton": 5,
    "timings compiled": 8,
    "methods torch triton": 5,
}


def run_steps(steps: dict[str, tuple[list[str], float]], seconds: float) -> dict[str, int | None]:
    """Each step's exit status, or None if its time ran out."""
    deadline, outcomes = time.monotonic() + seconds, {}
    shares_left = sum(share for _, share in steps.values())
    for name, (command, share) in steps.items():
        limit, shares_left = (
            (deadline - time.monotonic()) * share / shares_left,
            shares_left - share,
        )
        print(f"\n## {name}, at most {limit:.0f} s\n", flush=True)
        process = subprocess.Popen([sys.executable, "-u", *command], start_new_session=True)
        try:
            outcomes[name] = process.wait(limit)
        except subprocess.TimeoutExpired:
            outcomes[name] = None
        finally:  # A compiler's workers would take the processor from the next step.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[log.SHARED])
    parser.add_argument("--seconds", type=float, default=470, help="for all steps together")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("No CUDA device was found. To try the script, pass --device cpu --toy.")
    if options.device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    shared = [f"--{name}={getattr(options, name)}" for name in ("root", "device", "out")]
    shared += ["--toy"] * options.toy
    options.out.mkdir(parents=True, exist_ok=True)
    log.path(options).write_text("")
    machine = store.environment(options.device) | {"commit": store.present_commit()}
    log.write(options, "machine", **machine, toy=options.toy)
    steps = {
        name: (["-m", *f"benchmarks.gpu.{name}".split(), *shared], STEPS[name])
        for name in options.steps
    }
    outcomes, rows = run_steps(steps, options.seconds), log.read(options)
    text = summary.summarise(rows, outcomes)
    Path(options.out, "gpu.txt").write_text(text + "\n")
    print(f"\n{text}")
    unchecked = any(name.startswith("values") and s is None for name, s in outcomes.items())
    sys.exit(int(unchecked or any(outcomes.values()) or any("error" in row for row in rows)))


if __name__ == "__main__":
    main()
