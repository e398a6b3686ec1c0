"""Runs on a GPU if there is one, and otherwise under Triton's interpreter (see conftest.py)."""

import pytest
import torch
from torch.testing import assert_close

from pyg_mer import PreparedGraph, SERWConv
from pyg_mer.sparse import SparseMatrix, product, torch_kernel
from tests.graphs import random_graph

triton = pytest.importorskip("triton")
triton_kernel = pytest.importorskip("pyg_mer.sparse.triton_kernel")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SPAN = triton_kernel.SPAN


@pytest.fixture
def only_triton(monkeypatch):
    monkeypatch.delattr(torch_kernel, "product")
    monkeypatch.delattr(torch_kernel, "entry_dots")


def check_against_dense(degrees, heads, channels, dtype):
    row = torch.repeat_interleave(torch.tensor(degrees))
    col = torch.randint(5, row.shape) * (torch.rand(row.shape) < 0.5)  # Column 0 is a hub too.
    values = torch.randn(heads, len(row), dtype=torch.float64).float().requires_grad_()
    x = torch.randn(6, heads, channels).to(dtype).requires_grad_()
    upstream = torch.randn(len(degrees), heads, channels).to(dtype)

    cells = torch.zeros(len(degrees), 6, heads, dtype=torch.float64)
    cells = cells.index_put((row, col), values.double().T, accumulate=True)
    expected = torch.einsum("ijt,jtc->itc", cells, x.double()).to(dtype)
    on_device = (tensor.to(DEVICE) for tensor in (row, col, values))
    matrix = SparseMatrix.from_entries(*on_device, (len(degrees), 6))
    out = matrix.multiply(x.to(DEVICE), "triton").cpu()

    tolerance = {"atol": 1e-3, "rtol": max(2 * torch.finfo(dtype).eps, 1e-4)}
    assert_close(out, expected, **tolerance)
    assert_close(
        *(torch.autograd.grad(each, (x, values), upstream) for each in (out, expected)), **tolerance
    )


@pytest.mark.usefixtures("only_triton")
class TestKernel:
    @pytest.mark.parametrize(("heads", "channels"), [(1, 1), (3, 5), (8, 8), (2, 300)])
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
    def test_empty_rows_and_odd_widths(self, heads, channels, dtype):
        check_against_dense([0, 3, 0, 0, 35, 1, 0], heads, channels, dtype)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_hubs_at_and_off_the_span_boundaries(self, dtype):
        degrees = [SPAN, 2 * SPAN, 0, 0, SPAN + 1, 7, 2 * SPAN + 50, SPAN + 9, 0]
        check_against_dense(degrees, 1, 3, dtype)

    def test_a_hub_with_more_parts_than_one_tile(self, monkeypatch):
        monkeypatch.setattr(triton_kernel, "SPAN", 4)
        check_against_dense([3, 200, 5], 2, 3, torch.float32)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_layer_uses_it_eagerly_and_compiled(compiled, request):
    graph = PreparedGraph(random_graph("loops", device=DEVICE)[0], heads=3)
    conv, x = SERWConv(4, 2, heads=3).to(DEVICE), torch.randn(12, 4, device=DEVICE)

    def step(layer):
        out = layer(x, graph)
        return out, torch.autograd.grad(out.square().sum(), conv.lin.weight)

    expected = step(conv)
    request.getfixturevalue("only_triton")
    conv.kernel = "triton"
    torch.compiler.reset()
    layer = torch.compile(conv, fullgraph=True, backend="aot_eager") if compiled else conv
    assert_close(step(layer), expected)


def test_torch_runs_in_float64_and_without_triton(monkeypatch):
    dense = torch.ones(1, 1, 1, device=DEVICE)
    assert product.choose_kernel("triton", dense) is triton_kernel
    assert product.choose_kernel("triton", dense.double()) is torch_kernel
    monkeypatch.setattr(product, "_triton_kernel", lambda: None)
    assert product.choose_kernel("triton", dense) is torch_kernel
