"""Runs on a GPU if there is one, and otherwise under Triton's interpreter (see conftest.py)."""

import copy
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_mer import GATConv, PreparedGraph, SERWConv, accelerate, compat, nn, use_kernel
from pyg_mer.kernels import attention, extremes, product, rectified
from tests.graphs import random_graph
from tests.nn.table import Case
from tests.sparse.oracle import check_product, check_softmax

if find_spec("triton") is None:
    pytest.skip("needs triton", allow_module_level=True)


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EXACT = {"atol": 1e-10, "rtol": 0}
segments = import_module("pyg_mer.kernels.triton.segments")
SPAN = segments.SPAN
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]
# The interpreter computes in NumPy, which warns about the lanes that a kernel then discards.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def only_triton(monkeypatch):
    for each in (
        product.product, product.entry_dots, attention.softmax_, attention.softmax_gradient,
        attention.pair_scores, attention.pair_gradients, extremes.extremes,
        extremes.extreme_gradients, rectified.rectified_sums, rectified.rectified_gradients,
    ):  # fmt: skip
        monkeypatch.setattr(each, "portable", None)
        monkeypatch.delitem(each.versions, "numba")
    with use_kernel("triton"):
        yield


@pytest.fixture
def short_spans(monkeypatch):
    """Most rows become hubs, and new tensors hold NaN."""
    monkeypatch.setattr(segments, "SPAN", 2)
    torch.use_deterministic_algorithms(DEVICE == "cpu")
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("only_triton")
class TestPrimitives:
    @pytest.mark.parametrize(("heads", "channels"), [(1, 1), (3, 5), (8, 8), (2, 300)])
    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
    def test_empty_rows_and_odd_widths(self, heads, channels, dtype):
        check_product([0, 3, 0, 0, 35, 1, 0], heads, channels, dtype, DEVICE)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_hubs_at_and_off_the_span_boundaries(self, dtype):
        degrees = [SPAN, 2 * SPAN, 0, 0, SPAN + 1, 7, 2 * SPAN + 50, SPAN + 9, 0]
        check_product(degrees, 1, 3, dtype, DEVICE)

    @pytest.mark.parametrize("heads", [1, 3, 8])
    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
    def test_softmax(self, heads, dtype):
        check_softmax([0, 3, 0, 0, SPAN + 90, 1, 0], heads, dtype, DEVICE)

    def test_a_hub_with_more_parts_than_one_tile(self, short_spans):
        check_product([3, 40, 5], 2, 100, torch.float32, DEVICE)

    @pytest.mark.parametrize("aggr", ["max", "min"])
    def test_extremes_with_ties_and_nan(self, aggr, short_spans):
        index, x = (
            torch.randint(9, (2, 40), device=DEVICE),
            torch.randn(11, 3, device=DEVICE).round(),
        )
        ours, theirs = nn.SimpleConv(aggr), pyg.SimpleConv(aggr)
        outs = [layer(x.requires_grad_(), index) for layer in (ours, theirs)]
        assert_close(*((out, torch.autograd.grad(out.sin().sum(), x)) for out in outs))
        x.data[index[0, 0], 1] = torch.nan
        assert_close(ours(x, index), theirs(x, index), equal_nan=True)


@pytest.mark.parametrize("name", [*ATTENTION, "GINEConv"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fast_dropout", [True, False])  # Without it, attention goes step by step.
def test_layers_give_pygs_results(name, seed, fast_dropout, only_triton, short_spans):
    case = Case(name, seed, DEVICE, form="list", dropout=0, flow="source_to_target")
    ours = accelerate(case.ours, fast_dropout=fast_dropout)
    assert_close(case.results(ours), case.results(case.theirs), **EXACT)


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_at_once_keeps_nothing_for_the_entries(name, only_triton):
    theirs, sizes = getattr(pyg, name)(4, 5, heads=3).to(DEVICE).double(), []
    index = torch.randint(7, (2, 2 * SPAN), device=DEVICE)
    index[1, : SPAN + 20] = 3
    x = 300 * torch.randn(7, 4, dtype=torch.float64, device=DEVICE)  # `exp` cannot hold its scores.
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        out = accelerate(copy.deepcopy(theirs))(x, index)
    assert_close(out, theirs(x, index))
    assert 0 < max(sizes) <= 7 * 15


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_at_once_has_the_gradients_of_its_dropout(name):
    conv = getattr(nn, name)(2, 2, heads=2, dropout=0.4, kernel="triton").to(DEVICE).double()
    index, x = torch.randint(4, (2, 12), device=DEVICE), torch.randn(4, 2, device=DEVICE).double()

    def run(x):
        torch.manual_seed(0)
        return conv(x, index)

    assert torch.autograd.gradcheck(run, x.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(run, x, fast_mode=True, nondet_tol=1e-12)


def test_dropout_at_once_keeps_the_mean():
    conv = GATConv(1, 1, dropout=0.3, add_self_loops=False, kernel="triton").to(DEVICE)
    x, index = (
        torch.ones(2, 1, device=DEVICE),
        torch.tensor([[0] * 4000, [1] * 4000], device=DEVICE),
    )
    ratio = (conv(x, index)[1] / conv.eval()(x, index)[1]).item()
    assert 0 < abs(ratio - 1) < 0.04


@pytest.mark.parametrize("kind", [SERWConv, GATConv])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_layers_use_it_eagerly_and_compiled(kind, compiled, request):
    graph = random_graph("loops", device=DEVICE)[0]
    graph = PreparedGraph(graph, heads=3) if kind is SERWConv else graph
    conv, x = kind(4, 2, heads=3).to(DEVICE), torch.randn(12, 4, device=DEVICE)

    def step(layer):
        out = layer(x, graph)
        return out, torch.autograd.grad(out.square().sum(), conv.lin.weight)

    if compiled and kind is GATConv and not compat.COMPILES_LAYERS:
        pytest.skip("needs torch 2.11")
    expected = step(conv)
    request.getfixturevalue("only_triton")
    conv.kernel = "triton"
    torch.compiler.reset()
    layer = torch.compile(conv, fullgraph=True, backend="aot_eager") if compiled else conv
    assert_close(step(layer), expected)
