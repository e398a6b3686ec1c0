"""Every primitive against a dense oracle, on the default kernels and on torch's."""

import itertools
import random

import pytest
import torch
from torch.testing import assert_close

from pyg_mer import SERWConv, devices, serw_norm, use_kernel
from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import read_edges
from pyg_mer.kernels import launch, tiles
from pyg_mer.linalg import dense
from pyg_mer.nn.dropout import dropout
from pyg_mer.sparse import Pattern, SparseMatrix, read_features
from tests.graphs import dense_adjacency, random_graph
from tests.serw.oracle import VARIANTS, walk_matrices
from tests.sparse.oracle import check_product, check_softmax

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.fixture(params=["small", "as if large"], autouse=True)
def size(request, monkeypatch):
    """Large input is split among threads and read ahead. Here small input is, in five parts."""
    if request.param == "as if large":
        monkeypatch.setattr(launch, "GRAIN", 1)
        monkeypatch.setattr(launch, "count_threads", lambda: 5)
        monkeypatch.setattr(launch, "CACHED_BYTES", 0)
        monkeypatch.setattr(devices, "FEWEST_NUMBERS_A_HEAD", 0)


def random_degrees(seed):
    """Empty rows at both ends and between, and a hub."""
    rng = random.Random(seed)
    degrees = [rng.choice([0, 0, 1, 2, 3, 9]) for _ in range(rng.randint(1, 30))]
    return [0, *rng.sample([*degrees, 300], len(degrees) + 1), 0]


WIDTHS = [(1, 1), (3, 5), (8, 8), (1, 33), (2, 121), (1, 266), (7, 31), (67, 2)]


@pytest.mark.parametrize(("heads", "channels"), WIDTHS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_product(heads, channels, dtype, device):
    for seed in range(3):
        check_product(random_degrees(seed), heads, channels, dtype, device, repeats=seed > 0)


@pytest.mark.parametrize(("heads", "channels"), [(3, 5), (1, 266)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_product_in_half_precision(heads, channels, dtype, device):
    check_product(random_degrees(0), heads, channels, dtype, device)


def test_product_in_deterministic_mode(device, monkeypatch):
    monkeypatch.delattr(torch, "sparse_csr_tensor")
    torch.use_deterministic_algorithms(True)
    try:
        check_product(random_degrees(0), 1, 5, torch.float32, device, repeats=False)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("repeats", [False, True])
def test_only_distinct_entries_reach_torchs_sparse_product(repeats, device, monkeypatch):
    calls, make = [], torch.sparse_csr_tensor
    monkeypatch.setattr(
        torch, "sparse_csr_tensor", lambda *a, **k: calls.append(a) or make(*a, **k)
    )
    with use_kernel("torch"):
        check_product(random_degrees(0), 1, 5, torch.float32, device, repeats=repeats)
    assert len(calls) == 3
    for ptr, col, *_ in calls:
        assert all((each.diff() > 0).all() for each in col.cpu().split(ptr.diff().tolist()))


def test_tiles_fit_every_width_and_their_shapes_are_few():
    shapes = set()
    for heads, channels in itertools.product((1, 2, 7, 200), range(1, 1100)):
        _, _, tile_heads, tile_channels, lanes = tiles.tiling(heads, channels, 4)
        assert tile_heads <= heads and tile_channels <= channels and lanes <= 128
        assert tile_heads == 1 or tile_channels == channels
        shapes |= {lanes} if heads == 1 else set()
    assert len(shapes) == 44


def test_bfloat16_is_rounded_as_torch_does_and_keeps_nan(device):
    values = torch.cat(
        [torch.randn(999), torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, torch.inf, torch.nan])]
    )
    ids = torch.arange(len(values), device=device)
    matrix = SparseMatrix.from_entries(ids, ids, values.to(device), (len(ids), len(ids)))
    out = matrix @ torch.ones(len(ids), dtype=torch.bfloat16, device=device)
    assert_close(out.cpu(), values.bfloat16(), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("heads", [1, 3, 8, 33])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_softmax(heads, dtype, device):
    for seed in range(3):
        check_softmax(random_degrees(seed), heads, dtype, device)


@pytest.mark.parametrize("seed", range(4))
def test_entries_are_sorted_stably_in_both_directions(seed, device):
    row = torch.repeat_interleave(torch.tensor(random_degrees(seed)))
    row, col = row[torch.randperm(len(row))], torch.randint(1, 9, row.shape)
    if seed == 0:
        row, col = torch.tensor(sorted(zip(row.tolist(), col.tolist(), strict=True))).t()
    pattern = Pattern.from_entries(row.to(device), col.to(device), (40, 10))
    expected = sorted(zip(row.tolist(), col.tolist(), range(len(row)), strict=True))
    places = torch.arange(len(row), dtype=torch.float32, device=device)[:, None].repeat(1, 3)
    found = pattern.row, pattern.col, pattern.sort(places)[:, 2]
    assert list(zip(*(part.tolist() for part in found), strict=True)) == expected
    assert torch.equal(pattern.unsort(pattern.sort(places)), places)
    cols = pattern.by_col
    found = cols.groups(), cols.other, cols.order
    assert list(zip(*(part.tolist() for part in found), strict=True)) == sorted(
        (j, i, place) for place, (i, j, _) in enumerate(expected)
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("heads", [3, 35])
def test_walk_weights(variant, heads, device):
    index, weight = random_graph("duplicated", 30, 50, device=device)
    index[0, ::3] = 7
    for loops in (True, False):
        out = serw_norm(index, weight, 31, heads=heads, variant=variant, add_self_loops=loops)
        assert_close(
            dense_adjacency(*out, 31), walk_matrices(index, weight, 31, heads, variant, loops)
        )


@pytest.mark.parametrize("seed", range(4))
def test_undirected_adjacency_and_components(seed, device):
    index, weight = random_graph("duplicated", 40, 35, seed, device)
    weight[::5] = 0
    matrix = undirected_adjacency(read_edges(index, weight, 40), torch.float64)
    expected = dense_adjacency(index, weight, 40).fill_diagonal_(0)
    expected = torch.maximum(expected, expected.T)
    assert_close((matrix @ torch.eye(40, dtype=torch.float64, device=device)).cpu(), expected)
    count, component = connected_components(matrix)
    joined = (expected + torch.eye(40)).matrix_power(40) > 0
    assert torch.equal((component[:, None] == component).cpu(), joined)
    assert component.unique().tolist() == list(range(count))


@pytest.mark.parametrize("width", [1, 63, 64, 65, 200])
def test_dense_features_become_sparse_only_if_mostly_zeros(width, device):
    x = (torch.randn(50, width) * (torch.rand(50, width) < 0.05)).to(device)
    x[-1, -1] = 1e-30
    sparse = read_features(x, sparsify=True)
    assert len(sparse.values) == x.count_nonzero()
    assert torch.equal(sparse @ torch.eye(width, device=device), x)
    assert isinstance(read_features(x + 1, sparsify=True), torch.Tensor)
    x[3, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        read_features(x, sparsify=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_dropout_is_unbiased_independent_and_its_own_gradient(dtype, device):
    x = torch.ones(1001, 37, dtype=dtype, device=device, requires_grad=True)
    out, again = dropout(x, 0.75, True), dropout(x, 0.75, True)
    assert out.unique().tolist() == [0, 4]
    kept, kept_again = (out > 0).double(), (again > 0).double()
    assert kept.mean().item() == pytest.approx(1 / 4, abs=0.01)
    for other in kept.roll(1, 0), kept.roll(1, 1), kept_again:
        assert (kept * other).mean().item() == pytest.approx(1 / 16, abs=0.005)
    (grad,) = torch.autograd.grad(out.square().sum() / 2, x, create_graph=True)
    assert torch.equal(grad, out * out)
    assert torch.equal(torch.autograd.grad(grad.sum(), x)[0], out * out)


def test_a_gradient_of_zeros_without_memory():
    conv = SERWConv(4, 2)
    conv(torch.randn(12, 4), random_graph("directed")[0]).sgn().sum().backward()
    assert not conv.lin.weight.grad.any()


@pytest.mark.parametrize("name", ["numba", "triton"])
def test_a_kernel_that_cannot_run_is_an_error(name):
    ids = torch.arange(3)
    matrix = SparseMatrix.from_entries(ids, ids, torch.ones(3), (3, 3)).to("meta")
    with use_kernel(name), pytest.raises(ValueError, match=f"kernel='{name}'"):
        matrix @ torch.ones(3, 2, device="meta")


@pytest.mark.parametrize(
    "shape",
    [
        (301, 64, 64),
        (70, 13, 48),
        (9, 32, 7),
        (3, 5, 16),
        (130, 96, 160),
        (64, 2, 32),
        (999, 261, 67),
    ],
)
@pytest.mark.parametrize("added_rows", [False, True])
def test_the_product_of_a_tall_dense_matrix_and_its_two_derivatives(shape, added_rows, monkeypatch):
    monkeypatch.setattr(dense, "AVX512_GOES_UNUSED", True)
    monkeypatch.setattr(dense, "FEWEST_MULTIPLICATIONS", 0)
    rows, inner, width = shape
    sizes = (rows, inner), (width, inner), (rows, width) if added_rows else (width,)
    leaves = x, weight, add = [torch.randn(*size, requires_grad=True) for size in sizes]
    results = []
    for out in dense.linear(*leaves), x.double() @ weight.double().T + add:
        plain = torch.autograd.grad((out / 9).sin().sum(), leaves, retain_graph=True)
        grads = torch.autograd.grad((out / 9).sin().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in grads), leaves)
        results.append((out.float(), plain, grads, second))
    assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("heads", "channels"), WIDTHS)
@pytest.mark.parametrize("with_edges", [False, True])
def test_weighted_pair_scores(heads, channels, with_edges, device):
    row = torch.repeat_interleave(torch.tensor(random_degrees(1)))
    col, width = torch.randint(6, row.shape), heads * channels
    pattern = Pattern.from_entries(row.to(device), col.to(device), (40, 6))
    shapes = (40, width), (6, width), (heads, channels), (len(row), width)
    leaves = [torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    left, right, weight, edge = leaves
    pairs = torch.nn.functional.leaky_relu(left[row] + right[col] + edge * with_edges, 0.3)
    expected = (pairs.unflatten(1, weight.shape) * weight).sum(2)
    left, right, weight, edge = (each.to(device) for each in leaves)
    out = pattern.pair_scores(left, right, pattern.sort(edge) if with_edges else None, weight, 0.3)
    results = [
        (each, torch.autograd.grad(each.sin().sum(), leaves, materialize_grads=True))
        for each in (pattern.unsort(out).cpu(), expected)
    ]
    assert_close(*results, atol=1e-10, rtol=0)


def test_every_kernel_draws_the_same_dropout():
    x, results = torch.randn(301, 7), []
    for name in "numba", "torch":
        torch.manual_seed(0)
        with use_kernel(name):
            results.append(dropout(x, 0.3, True))
    assert_close(*results)
