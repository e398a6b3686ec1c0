"""Raw results, each with the commit and the machine that it came from."""

import argparse
import hashlib
import json
import platform
import re
import subprocess
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).parents[1]
# A run writes to the results, so they must not count as a change.
CODE = ("pyg_mer", "benchmarks", "examples", ":!benchmarks/results")
DIRTY, UNKNOWN = "-dirty", "unknown"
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


@cache  # A process keeps running the code that it loaded.
def present_commit(root: Path = ROOT) -> str:
    """The short hash of HEAD, marked if the code has uncommitted changes."""
    # Without --git-dir, a copied tree would take the commit of a repository around it.
    command = ["git", "--git-dir=.git", "status", "--porcelain=v2", "--branch", "--", *CODE]
    try:
        status = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return UNKNOWN
    head = re.search(rb"^# branch\.oid (\w{7})", status, re.MULTILINE)
    changed = any(not line.startswith(b"#") for line in status.splitlines())
    return head[1].decode() + DIRTY * changed if head else UNKNOWN


class Results:
    """Measurements as JSON lines, in a folder for each machine, so that a run resumes.

    A value is reused on the machine that produced it, whatever its commit. With `--remeasure`
    only those of the present commit are. With `--stored` nothing is measured, and the values of
    any machine serve.
    """

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        machine = json.dumps(environment(options.device), indent=1)
        folder = f"{options.device.type}-{hashlib.sha256(machine.encode()).hexdigest()[:6]}"
        self.path, self.machine = options.out / "raw" / folder / f"{name}.jsonl", machine
        self.stored, self.commit_log = options.stored, options.commit_log
        self.commit = present_commit()
        others = options.out.glob(f"raw/{options.device.type}-*/{name}.jsonl")
        paths = [*(sorted(others) if self.stored else []), self.path]
        self.rows = {key: row for path in paths for key, row in read_rows(path).items()}
        if options.remeasure:
            # Only a clean commit shows that a row came from the present code.
            clean = self.commit != UNKNOWN and not self.commit.endswith(DIRTY)
            self.rows = {
                key: row for key, row in self.rows.items() if clean and row["commit"] == self.commit
            }

    def __contains__(self, key: Any) -> bool:
        return _text(key) in self.rows

    def get(self, key: Any, measure: Callable[..., Any], *arguments: Any) -> Any:
        """The value stored for `key`, or else `measure(*arguments)`. Put the settings in `key`."""
        if key not in self:
            if self.stored:
                raise LookupError(f"{self.path.name} has no result for {key}. Drop --stored.")
            self._add(key, json.loads(json.dumps(measure(*arguments)), parse_float=_six_digits))
        row = self.rows[_text(key)]
        if self.commit_log:
            with self.commit_log.open("a") as file:
                file.write(row["commit"] + "\n")
        return row["value"]

    def _add(self, key: Any, value: Any) -> None:
        threads = torch.get_num_threads()
        row = {"key": key, "value": value, "commit": self.commit, "threads": threads}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.with_name("machine.json").write_text(self.machine + "\n")
        with self.path.open("a") as file:
            file.write(json.dumps(row, separators=(",", ":")) + "\n")
        self.rows[_text(key)] = row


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
