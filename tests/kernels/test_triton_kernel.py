"""Runs on a GPU if there is one, and otherwise under Triton's interpreter (see conftest.py)."""

from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

from pyg_mer import GATConv, PreparedGraph, SERWConv, use_kernel
from pyg_mer.kernels import attention, product
from tests.graphs import random_graph
from tests.sparse.oracle import check_product, check_softmax

if find_spec("triton") is None:
    pytest.skip("needs triton", allow_module_level=True)


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
products = import_module("pyg_mer.kernels.triton.product")
SPAN = products.SPAN


@pytest.fixture
def only_triton(monkeypatch):
    for each in product.product, product.entry_dots, attention.softmax_, attention.softmax_gradient:
        monkeypatch.setattr(each, "portable", None)
        monkeypatch.delitem(each.versions, "numba")


def check_against_dense(degrees, heads, channels, dtype):
    with use_kernel("triton"):
        check_product(degrees, heads, channels, dtype, DEVICE)


@pytest.mark.usefixtures("only_triton")
class TestKernel:
    @pytest.mark.parametrize(("heads", "channels"), [(1, 1), (3, 5), (8, 8), (2, 300)])
    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
    def test_empty_rows_and_odd_widths(self, heads, channels, dtype):
        check_against_dense([0, 3, 0, 0, 35, 1, 0], heads, channels, dtype)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_hubs_at_and_off_the_span_boundaries(self, dtype):
        degrees = [SPAN, 2 * SPAN, 0, 0, SPAN + 1, 7, 2 * SPAN + 50, SPAN + 9, 0]
        check_against_dense(degrees, 1, 3, dtype)

    @pytest.mark.parametrize("heads", [1, 3, 8])
    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
    def test_softmax(self, heads, dtype):
        with use_kernel("triton"):
            check_softmax([0, 3, 0, 0, 90, 1, 0], heads, dtype, DEVICE)

    def test_a_hub_with_more_parts_than_one_tile(self, monkeypatch):
        monkeypatch.setattr(products, "SPAN", 4)
        check_against_dense([3, 200, 5], 2, 3, torch.float32)


@pytest.mark.parametrize("kind", [SERWConv, GATConv])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_layers_use_it_eagerly_and_compiled(kind, compiled, request):
    graph = random_graph("loops", device=DEVICE)[0]
    graph = PreparedGraph(graph, heads=3) if kind is SERWConv else graph
    conv, x = kind(4, 2, heads=3).to(DEVICE), torch.randn(12, 4, device=DEVICE)

    def step(layer):
        out = layer(x, graph)
        return out, torch.autograd.grad(out.square().sum(), conv.lin.weight)

    expected = step(conv)
    request.getfixturevalue("only_triton")
    conv.kernel = "triton"
    torch.compiler.reset()
    layer = torch.compile(conv, fullgraph=True, backend="aot_eager") if compiled else conv
    assert_close(step(layer), expected)
