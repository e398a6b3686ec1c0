"""Raw results, each with the code and the machine that it came from."""

import argparse
import hashlib
import json
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from benchmarks.code_version import code_version

LIBRARIES = ("torch", "torch_geometric", "numba", "numpy", "scipy", "scikit-learn")


def environment(device: torch.device) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(names, platform.machine()),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "python": platform.python_version(),
        **{name: version(name) for name in LIBRARIES},
    }


class Results:
    """Measurements as JSON lines, in a folder for each machine, so that a run resumes.

    A value is reused only on the machine and for the code that produced it. With `--stored`
    nothing is measured, and the values of any code and machine serve.
    """

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        machine = json.dumps(environment(options.device), indent=1)
        folder = f"{options.device.type}-{hashlib.sha256(machine.encode()).hexdigest()[:6]}"
        self.path, self.machine = options.out / "raw" / folder / f"{name}.jsonl", machine
        self.stored = options.stored
        others = options.out.glob(f"raw/{options.device.type}-*/{name}.jsonl")
        paths = [*(sorted(others) if self.stored else []), self.path]
        self.rows = {key: row for path in paths for key, row in read_rows(path).items()}

    def __contains__(self, key: Any) -> bool:
        return _text(key) in self.rows

    def get(self, key: Any, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The value stored for `key`, or else `measure(*arguments)`. Put the settings in `key`."""
        code, found = code_version([measure, *arguments]), self.rows.get(_text(key))
        if self.stored and found is None:
            raise LookupError(f"{self.path.name} has no result for {key}. Drop --stored.")
        if not self.stored and (found is None or found["code"] != code):
            value = json.loads(json.dumps(measure(*arguments)), parse_float=_six_digits)
            row = {"key": key, "value": value, "code": code, "threads": torch.get_num_threads()}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.with_name("machine.json").write_text(self.machine + "\n")
            with self.path.open("a") as file:
                file.write(json.dumps(row, separators=(",", ":")) + "\n")
            self.rows[_text(key)] = row
        return self.rows[_text(key)]["value"]


def read_rows(path: Path) -> dict[str, dict[str, Any]]:
    """The latest row for each key."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {_text(row["key"]): row for row in map(json.loads, lines)}


def drop_replaced_rows(path: Path) -> None:
    rows = read_rows(path).values()
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def _text(key: Any) -> str:
    return json.dumps(key, sort_keys=True)


def _six_digits(number: str) -> float:
    return float(f"{float(number):.6g}")
