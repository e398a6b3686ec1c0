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
def test_equals_equation_3_1(layout, metric, bandwidth, width, k, device, monkeypatch):
    monkeypatch.setattr(neighbors, "BLOCK_ENTRIES", 40 * 7)
    x = torch.randn(40, width, dtype=torch.float64) * (torch.rand(40, width) > 0.1)
    given = LAYOUTS[layout](x.to(device))
    actual = matrix(given, k, metric=metric, bandwidth=bandwidth)
    assert_close(actual, equation_3_1(x, k, metric, bandwidth))


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("bandwidth", ["auto", None, 1.0])
def test_duplicate_points(width, bandwidth, device):
    x = torch.cat([torch.randn(2, width).repeat(8, 1), torch.randn(5, width)]).to(device)
    A = matrix(x, 3, bandwidth=bandwidth)
    assert torch.equal(A, A.T) and not A.diagonal().any() and (A.count_nonzero(1) >= 3).all()
    assert ((A[:16:2, :16:2] == 1).sum(1) >= 3).all() and A.max() == 1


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


def test_transform_keeps_the_graphs_of_a_batch_apart():
    out = KNNAffinity(9, attr="pos")(Batch.from_data_list([Data(pos=torch.randn(4, 2))] * 2))
    assert out.num_edges == 24 and torch.equal(*out.batch[out.edge_index])


def test_transform_refuses_data_without_features():
    with pytest.raises(ValueError, match="'attr' is 'x'"):
        KNNAffinity()(Data(pos=torch.randn(4, 2)))
    with pytest.raises(TypeError, match="HeteroData"):
        KNNAffinity()(HeteroData())


def test_transform_repr():
    expected = "KNNAffinity(k=3, metric='euclidean', bandwidth='auto', attr='x')"
    assert repr(KNNAffinity(3)) == expected
