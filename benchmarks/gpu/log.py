"""The options that all steps share, and the file to which each adds its results at once."""

import argparse
import json
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

SHARED = argparse.ArgumentParser(add_help=False)
SHARED.add_argument("--root", type=Path, default=os.environ.get("PYG_MER_DATA", "data"))
SHARED.add_argument("--device", type=torch.device, default="cuda")
SHARED.add_argument("--out", type=Path, default="benchmarks/results", help="folder for results")
SHARED.add_argument("--toy", action="store_true", help="tiny sizes, to try the script itself")


def read_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, parents=[SHARED])
    parser.add_argument("ways", nargs="+")
    return parser.parse_args()


def path(options: argparse.Namespace) -> Path:
    return options.out / "gpu.jsonl"


def write(options: argparse.Namespace, step: str, **fields: Any) -> None:
    with path(options).open("a") as file:
        file.write(json.dumps({"step": step, **fields}) + "\n")
    shown = (f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in fields.items())
    print(", ".join(shown), flush=True)


def record(
    options: argparse.Namespace, step: str, measure: Callable[[], dict[str, Any]], **labels: str
) -> None:
    """One failure must not cost the remaining minutes of a GPU."""
    try:
        found = measure()
    except Exception as error:
        traceback.print_exc(limit=-4)
        found = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"}
    write(options, step, **labels, **found)


def read(options: argparse.Namespace) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path(options).read_text().splitlines()]
