"""Runs each example briefly, and checks that it learns more than a constant guess would."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from torch_geometric.typing import WITH_TORCH_SPARSE

EXAMPLES = Path(__file__).parents[1] / "examples"

# Each command, and the score that it must beat.
WITHOUT_DATA = {
    "quickstart.py": 60,
    "fraud.py": 25,  # Of the accounts, 1.5% are frauds.
    "named_nodes.py": 90,
    "tables.py": 85,
}
ON_REAL_DATA = {
    "quickstart.py --dataset Cora": 78,
    "planetoid.py --seeds 1 --epochs 100": 78,
    "consistency.py --epochs 100": 78,
    "ppi.py --epochs 4 --hidden-channels 64": 45,
    "ppi.py --model GAT --epochs 4 --hidden-channels 64": 45,
    "ppi.py --model GAT --norm --epochs 4 --hidden-channels 64": 45,
    "molecules.py --epochs 3": 66,
    "heterogeneous.py --epochs 20": 50,
    "link_prediction.py --epochs 40": 75,
    "graph_classification.py --epochs 5": 66,
    "neighbor_sampling.py --epochs 15": 55,
}
# Each command, its picture, and the lines whose accuracy must beat a score.
DRAWING = {
    "heads.py": ("heads.png", {}),
    "embeddings.py": ("embeddings.png", {"LowRankEmbedding": 60, "EmbeddingPropagation": 60}),
    "label_propagation.py": ("label-propagation.png", {"Digits, Defaults": 80}),
}
DISTRIBUTED, SAMPLING = "distributed.py --epochs 1", "distributed_sampling.py --epochs 4"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run_example(command, *more):
        script, *arguments = command.split()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [script, *arguments, *map(str, more)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr()

    return run_example


def score(printed, label="Test "):
    """The lowest, if several lines have the label."""
    return min(map(float, re.findall(rf"^{label}.*?([\d.]+)%", printed.out, re.MULTILINE)))


def test_every_example_has_a_test():
    commands = *WITHOUT_DATA, *ON_REAL_DATA, *DRAWING, DISTRIBUTED, SAMPLING
    tested = {each.split()[0] for each in commands}
    assert tested == {path.name for path in EXAMPLES.glob("*.py")}


@pytest.mark.parametrize("command", WITHOUT_DATA)
def test_without_data(run, command):
    assert score(run(command)) > WITHOUT_DATA[command]


@pytest.mark.parametrize("command", ON_REAL_DATA)
def test_on_real_data(run, data_root, command):
    if command.startswith("neighbor_sampling.py") and not WITH_TORCH_SPARSE:
        pytest.skip("needs the 'sparse' extra")
    assert score(run(command, "--root", data_root)) > ON_REAL_DATA[command]


@pytest.mark.parametrize("command", DRAWING)
def test_drawing(run, tmp_path, command):
    printed, (picture, lowest) = run(command), DRAWING[command]
    assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
    for label in lowest:
        assert score(printed, label) > lowest[label]


@needs_linux
def test_the_distributed_example_as_one_process(run, data_root, monkeypatch):
    """tests/serw/test_distributed.py runs its training loop in two."""
    launcher = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": 0}
    for name, value in (
        launcher | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    ).items():
        monkeypatch.setenv(name, str(value))
    progress = run(DISTRIBUTED, "--root", data_root).err
    assert float(re.findall(r"loss=([\d.]+)", progress)[-1]) < 0.55


@needs_linux
@pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the 'sparse' extra")
def test_the_sampling_example_under_torchrun_in_two_processes(data_root, monkeypatch):
    """tests/nn/test_distributed.py compares its training loop with PyG's in one process."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # The machine may have fewer than two GPUs.
    torchrun = "-m torch.distributed.run --nproc-per-node=2 --local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    command = [sys.executable, *f"{torchrun} {meeting} {SAMPLING}".split(), "--root", data_root]
    printed = subprocess.check_output(command, cwd=EXAMPLES, text=True, timeout=600)
    (accuracy,) = re.findall(r"^Test accuracy: ([\d.]+)%", printed, re.MULTILINE)
    assert float(accuracy) > 65
