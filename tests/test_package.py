"""What the four methods have in common."""

import subprocess
import sys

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
