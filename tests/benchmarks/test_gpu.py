"""No mistake in the script should first be met on a GPU."""

import argparse
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks.gpu import layers, log, methods, summary, timings, values
from benchmarks.gpu.__main__ import run_steps
from pyg_mer.kernels import product

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="needs triton")
CPU = torch.device("cpu")


def test_the_whole_script_at_toy_sizes(tmp_path):
    flags = f"--device=cpu --toy --seconds=3000 --root={tmp_path} --out={tmp_path}".split()
    command = [sys.executable, "-m", "benchmarks.gpu", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    text = (tmp_path / "gpu.txt").read_text()
    assert done.stdout.endswith(text)
    assert "21 on torch, 21 on triton" in text
    assert "not under --root: PPI, Cora, CiteSeer, PubMed" in text
    assert "LowRankEmbedding, triton: toy" in text
    rows = log.read(argparse.Namespace(out=tmp_path))
    assert {(row["name"], row["way"], row["dtype"]) for row in rows if "ms" in row} == {
        (name, way, dtype)
        for name in [*layers.KINDS, *timings.MODELS]
        for way in summary.WAYS
        for dtype in summary.DTYPES
    }


def test_wrong_values_are_reported(tmp_path, monkeypatch):
    right = product.product.portable
    monkeypatch.setattr(product.product, "portable", lambda *given: 1.01 * right(*given))
    options = argparse.Namespace(toy=True, device=CPU, out=tmp_path)
    labels = {"name": "GCNConv", "size": "3 x 5", "way": "torch"}
    log.write(options, "machine", gpu="A GPU", torch="2", commit="abc")
    log.record(
        options, "values", lambda: values.check("GCNConv", (3, 5, True), "torch", options), **labels
    )
    text = summary.summarise(log.read(options), {"early": 3, "late": None, "fine": 0})
    assert "FAILED GCNConv, 3 x 5, torch: AssertionError: The relative error" in text
    assert text.endswith("FAILED step 'early' with status 3\nRan out of time: late")


def test_steps_go_on_past_a_failure_and_a_hang_and_leave_no_worker(tmp_path):
    worker = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])"
    programs = {
        "fails": (
            f"import subprocess, sys; open(sys.argv[1], 'w').write(str({worker}.pid)); exit(3)",
            1,
        ),
        "hangs": ("import time; time.sleep(600)", 0.01),
        "works": ("", 1),
    }
    steps = {name: (["-c", text, tmp_path / "pid"], s) for name, (text, s) in programs.items()}
    assert run_steps(steps, 60) == {"fails": 3, "hangs": None, "works": 0}
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("name", "least"), [("Cora", 60), ("PPI", 20)])
def test_the_methods_on_real_data(name, least, data_root):
    data = methods.load(name, data_root)
    assert methods.train_mergcn(data, 20 if name == "Cora" else 2)["score"] > least
