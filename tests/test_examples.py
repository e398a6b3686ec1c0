"""Runs each example briefly, and checks that it learns more than a constant guess would."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from torch_geometric.typing import WITH_TORCH_SPARSE


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run_example(command, *more):
        script, *arguments = command.split()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *arguments, *map(str, more)])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def score(printed):
    return float(re.search(r"^Test .*?([\d.]+)%", printed, re.MULTILINE)[1])


def test_the_quick_start(run):
    assert score(run("quickstart.py")) > 60


@pytest.mark.parametrize(
    ("command", "lowest"),
    [
        ("quickstart.py --dataset Cora", 78),
        ("planetoid.py --seeds 1 --epochs 100", 78),
        ("consistency.py --epochs 100", 78),
        ("ppi.py --epochs 4 --hidden-channels 64", 45),
        ("ppi.py --model GAT --epochs 4 --hidden-channels 64", 45),
        ("molecules.py --epochs 3", 66),
        ("heterogeneous.py --epochs 20", 50),
        ("link_prediction.py --epochs 40", 75),
        ("graph_classification.py --epochs 5", 66),
        pytest.param(
            "neighbor_sampling.py --epochs 15",
            55,
            marks=pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the 'sparse' extra"),
        ),
    ],
)
def test_on_real_data(run, data_root, command, lowest):
    assert score(run(command, "--root", data_root)) > lowest


def test_the_picture_of_heads(run, tmp_path):
    run("heads.py")
    assert (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")


def test_the_fraud_example(run):
    assert score(run("fraud.py")) > 25  # Of the accounts, 1.5% are frauds.
