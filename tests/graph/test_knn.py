import sys

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_mer import KNNAffinity, knn_affinity
from pyg_mer.graph import neighbors
from tests.graphs import dense_adjacency
from tests.propagation.oracles import assert_close

LAYOUTS = {"dense": torch.clone, "coo": torch.Tensor.to_sparse, "csr": torch.Tensor.to_sparse_csr}
if WITH_TORCH_SPARSE:
    LAYOUTS["SparseTensor"] = SparseTensor.from_dense


def equation_3_1(x, k, metric="euclidean", bandwidth="auto"):
    x = x.double()
    if metric == "cosine":
        square = 1 - torch.cosine_similarity(x[:, None], x[None], dim=2)
    else:
        square = (x[:, None] - x[None]).square().sum(2)
    ranked = square.fill_diagonal_(torch.inf).sort().values
    near, radius = square <= ranked[:, k - 1, None], ranked[:, min(k, int(len(x) ** 0.5)) - 1, None]
    joined = near | near.T
    if bandwidth == "auto":
        return joined * (-12 * ((square / (radius * radius.T).sqrt()).clamp(0.8, 1.5) - 0.8)).exp()
    return joined.double() if bandwidth is None else joined * (-square / 2 / bandwidth**2).exp()


def matrix(x, *arguments, **options):
    return dense_adjacency(*knn_affinity(x, *arguments, **options), x.size(0))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("bandwidth", ["auto", None, 1.5])
@pytest.mark.parametrize(("width", "k"), [(4, 5), (20, 9)])
def test_equals_equation_3_1(layout, metric, bandwidth, width, k, device, kernel, monkeypatch):
    monkeypatch.setattr(neighbors, "CPU_TILE", 19)
    monkeypatch.setattr(neighbors, "ACCELERATOR_TILE", 7)
    x = torch.randn(40, width, dtype=torch.float64) * (torch.rand(40, width) > 0.1)
    given = LAYOUTS[layout](x.to(device))
    actual = matrix(given, k, metric=metric, bandwidth=bandwidth)
    assert_close(actual, equation_3_1(x, k, metric, bandwidth))


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("bandwidth", ["auto", None, 3.0])
def test_repeated_rows_count_once(layout, width, bandwidth, device):
    x, source = torch.randn(12, width, dtype=torch.float64), torch.arange(12 + 30) % 12 % 9
    source[:12] = torch.arange(12)
    A = matrix(LAYOUTS[layout](x[source].to(device)), 3, bandwidth=bandwidth)
    expected = equation_3_1(x, 3, bandwidth=bandwidth)
    nearest = torch.cdist(x, x).argsort()[:, 1:4]
    own = torch.eye(12).double().scatter(1, nearest, expected.gather(1, nearest))
    assert_close(A[:12, :12], expected)
    assert_close(A[12:, :12], own[source[12:]])
    assert torch.equal(A, A.T) and not A[12:, 12:].any()


@pytest.mark.parametrize("width", [3, 20])
def test_ties_are_broken_alike_in_any_order(width, device):
    x = torch.randint(5, (80, width)).float().unique(dim=0).to(device)
    order = torch.randperm(len(x))
    assert torch.equal(matrix(x[order], 4), matrix(x, 4)[order][:, order])


@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize("width", [2, 20])
def test_an_outlier_changes_no_other_pair(row, width):
    x, rest = torch.randn(41, width, dtype=torch.float64), torch.arange(41) != row
    x[row, 1] = 1e12
    assert_close(matrix(x, 4)[rest][:, rest], equation_3_1(x[rest], 4))


def test_mostly_zero_features_keep_their_digits_beside_a_timestamp():
    x = torch.randn(40, 200, dtype=torch.float64) * (torch.rand(40, 200) < 0.05)
    x[:, 0] += 1e9
    assert_close(matrix(x, 4), equation_3_1(x, 4), 1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_approximate_neighbours_are_nearly_the_exact_ones(metric, scale, device):
    pytest.importorskip("faiss")
    x = scale * torch.randn(1500, 4, dtype=torch.float64) @ torch.randn(4, 30, dtype=torch.float64)
    x[5] = 0
    state = torch.get_rng_state()
    exact, found = (matrix(x.to(device), 5, metric=metric, approximate=a) for a in (False, True))
    assert ((exact - found).abs() > 1e-3).sum() < 0.01 * exact.count_nonzero()
    assert found[5].any() == (metric == "euclidean") and torch.equal(state, torch.get_rng_state())


def test_approximate_neighbours_name_what_they_need(monkeypatch):
    with pytest.raises(ValueError, match="dense features"):
        knn_affinity(torch.rand(30, 20).to_sparse(), approximate=True)
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match="'faiss' extra"):
        knn_affinity(torch.rand(30, 20), approximate=True)


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("width", [2, 20])
def test_too_few_points_are_all_joined(size, width, device):
    assert torch.equal(matrix(torch.randn(size, width).to(device), 5) > 0, torch.eye(size) == 0)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_default_ignores_the_scale_of_the_features(scale):
    x = torch.randn(30, 20)
    assert_close(matrix(scale * x), matrix(x), 1e-4)


def test_far_apart_clusters_keep_their_neighbours():
    x = torch.randn(30, 20)
    x[15:] += 1e4
    assert_close(matrix(x, 4), equation_3_1(x, 4), 1e-4)
    assert_close(matrix(x.double() + 1e9, 4), equation_3_1(x, 4), 1e-4)


def test_an_outlier_stays_connected():
    x = torch.randn(30, 2)
    x[0] = 1e6
    assert matrix(x, 4)[0].count_nonzero() == 4


def test_a_row_of_zeros_has_no_cosine_neighbours():
    x = torch.rand(8, 5)
    x[2] = 0
    assert matrix(x, 9, metric="cosine").count_nonzero(1).tolist() == [6, 6, 0, 6, 6, 6, 6, 6]


def test_repeated_sparse_entries_add_up():
    x = torch.rand(9, 3, dtype=torch.float64)
    columns, halves = torch.arange(3).repeat(18), x.repeat(1, 2).flatten() / 2
    repeated = torch.sparse_csr_tensor(6 * torch.arange(10), columns, halves, (9, 3))
    assert_close(matrix(repeated, 2), matrix(x, 2))


def test_output_types():
    x = torch.randn(9, 2, dtype=torch.float64, requires_grad=True)
    for given, dtype in [(x, torch.float64), (x.half(), torch.float32), (x.long(), torch.float32)]:
        before = given.clone()
        index, weight = knn_affinity(given, 2)
        assert (index.dtype, weight.dtype, weight.requires_grad) == (torch.int64, dtype, False)
        assert torch.equal(given, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "'k'"),
        ({"k": 10**9, "x": torch.zeros(10**6, 1)}, "'k' is 1000000000 for 1000000 points"),
        ({"approximate": "yes"}, "'approximate'"),
        ({"metric": "l1"}, "'metric'"),
        ({"bandwidth": 0}, "'bandwidth'"),
        ({"bandwidth": "wide"}, "'bandwidth'"),
        ({"bandwidth": 1e-9}, "every weight is 0"),
        ({"x": torch.full((3, 2), torch.nan)}, "NaN"),
        ({"x": torch.ones(3)}, "shape"),
        ({"x": torch.ones(0, 2)}, "at least one point"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        knn_affinity(**{"x": torch.eye(4)} | arguments)


def test_transform_replaces_the_edges(device):
    old = torch.tensor([[0, 1], [1, 2]])
    data = Data(torch.randn(9, 3), old, torch.ones(2, 4), torch.arange(9)).to(device)
    out = KNNAffinity(2, metric="cosine", bandwidth=1.0)(data)
    index, weight = knn_affinity(data.x, 2, metric="cosine", bandwidth=1.0)
    assert torch.equal(out.edge_index, index) and torch.equal(out.edge_weight, weight)
    assert set(out.keys()) == {"x", "y", "edge_index", "edge_weight"}
    assert data.num_edges == 2 and "edge_attr" in data


def test_transform_keeps_labels_that_look_like_edge_attributes():
    edge = torch.tensor([[0], [1]])
    data = Data(torch.randn(2, 3), edge, y=torch.ones(1), edge_label=torch.ones(1))
    assert {"y", "edge_label"} <= set(KNNAffinity()(data).keys())


@pytest.mark.parametrize("edges", [1, 5, 6])
def test_transform_keeps_other_tensors_of_the_length_of_the_edges(edges):
    own = {key: torch.arange(edges) for key in ("y", "train_index", "knowledge", "cell")}
    data = Data(torch.randn(6, 3), torch.randint(6, (2, edges)), edge_time=torch.ones(edges), **own)
    assert set(KNNAffinity(2)(data).keys()) == {"x", "edge_index", "edge_weight", *own}


def test_transform_keeps_the_graphs_of_a_batch_apart():
    out = KNNAffinity(9, attr="pos")(Batch.from_data_list([Data(pos=torch.randn(4, 2))] * 2))
    assert out.num_edges == 24 and torch.equal(*out.batch[out.edge_index])


def test_transform_reads_and_keeps_what_was_added_to_a_batch():
    graph = Data(x=torch.randn(4, 2), edge_index=torch.tensor([[0], [1]]))
    batch = Batch.from_data_list([graph] * 2)
    batch.update({"pos": torch.randn(8, 2), "score": torch.rand(8), "edge_cost": torch.rand(2)})
    out = KNNAffinity(1, attr="pos")(batch)
    assert torch.equal(out[1].edge_index, knn_affinity(batch.pos[4:], 1)[0])
    assert torch.equal(out.score, batch.score) and "edge_cost" not in out and "edge_cost" in batch


def test_transform_refuses_data_without_features():
    with pytest.raises(ValueError, match="'attr' is 'x'"):
        KNNAffinity()(Data(pos=torch.randn(4, 2)))
    with pytest.raises(TypeError, match="HeteroData"):
        KNNAffinity()(HeteroData())


def test_transform_repr():
    expected = "KNNAffinity(k=3, metric='euclidean', bandwidth='auto', attr='x')"
    assert repr(KNNAffinity(3)) == expected
