"""What the four methods have in common, and what keeps the tests from skipping unseen."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pyg_mer import MERGCN, EmbeddingPropagation, ImbalancedLabelPropagation, LowRankEmbedding
from tests.graphs import FORMATS, in_format, random_graph

pytestmark = pytest.mark.usefixtures("kernel")


def convolve(x, y, **graph):
    return MERGCN(4, 8, 2, 3).to(x.device)(x, **graph)


def propagate(x, y, **graph):
    return ImbalancedLabelPropagation()(y, **graph)


def factorise(x, y, **graph):
    return LowRankEmbedding(6).fit(x, **graph)(x, **graph)


def reconstruct(x, y, **graph):
    return EmbeddingPropagation(12, 4, 6).fit(x, **graph, epochs=1, progress=False)(x, **graph)


METHODS = [convolve, propagate, factorise, reconstruct]


def run(method, edge_index, edge_weight, device="cpu"):
    torch.manual_seed(0)
    x, y = torch.rand(12, 4).to(device), torch.tensor([0, 1, 2, *[-1] * 9], device=device)
    return method(x, y, edge_index=edge_index, edge_weight=edge_weight)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_result(method, name, device):
    index, weight = random_graph("directed", device=device)
    graph = in_format(name, index, weight.float(), 12)
    expected = run(method, index, weight.float(), device)
    assert_close(run(method, *graph, device), expected, atol=1e-4, rtol=1e-4)


PATH = torch.tensor([[0, 1], [1, 2]])
BAD_GRAPHS = {
    "negative id": (PATH - 1, None),
    "id too large": (PATH + 10, None),
    "transposed": (torch.zeros(3, 2).long(), None),
    "float ids": (PATH.float(), None),
    "a list": (PATH.tolist(), None),
    "negative weight": (PATH, -torch.ones(2)),
    "NaN weight": (PATH, torch.full((2,), torch.nan)),
    "too many weights": (PATH, torch.ones(3)),
    "edge features": (PATH, torch.ones(2, 3)),
    "matrix of another size": (torch.eye(5).to_sparse(), None),
}


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_a_bad_graph_is_refused_in_the_same_words(name):
    errors = set()
    for method in METHODS:
        with pytest.raises((ValueError, TypeError, IndexError), match="'edge_") as caught:
            run(method, *BAD_GRAPHS[name])
        errors.add(repr(caught.value))
    assert len(errors) == 1


def test_only_the_classifier_needs_scikit_learn():
    program = (
        "import sys; sys.modules['sklearn'] = None; from pyg_mer import *; print('imported'); "
        "from pyg_mer import ImbalancedLabelClassifier"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "sklearn" in done.stderr.splitlines()[-1]


def test_no_skip_depends_on_a_module_of_ours():
    probe = (
        r"""(?:importorskip|find_spec)\(\s*["']([\w.]+)|except \(?(Import|ModuleNotFound)Error"""
    )
    tests = Path(__file__).parent.rglob("*.py")
    found = [hit for path in tests for hit in re.findall(probe, path.read_text(encoding="utf-8"))]
    optional = {"faiss", "networkx", "onnxruntime", "onnxscript", "pandas", "sklearn", "triton"}
    assert {(module or caught).split(".")[0] for module, caught in found} <= optional


@pytest.mark.parametrize(("allowed", "code"), [("GPU", 1), ("GPU|PYG_MER_DATA", 0)])
def test_a_skip_for_another_reason_fails_the_run(allowed, code, tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_data.py").write_text("def test_it(data_root): pass")
    monkeypatch.delenv("PYG_MER_DATA", raising=False)
    command = [sys.executable, "-m", "pytest", f"--may-skip={allowed}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 skipped" in done.stdout
    assert done.returncode == code
