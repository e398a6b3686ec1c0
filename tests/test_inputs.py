import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import sort_edge_index

from pyg_mer.graph.undirected import connected_components, undirected_adjacency
from pyg_mer.inputs import read_edges
from pyg_mer.sparse import read_features
from tests.graphs import FORMATS, KINDS, dense_adjacency, in_format, random_graph

pytestmark = pytest.mark.usefixtures("kernel")

PATH = torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_graph(kind, name, device):
    index, weight = random_graph(kind, device=device)
    edges = read_edges(*in_format(name, index, weight, 12), 12)
    assert_close(dense_adjacency(*edges), dense_adjacency(index, weight, 12))


@pytest.mark.parametrize("name", FORMATS)
def test_node_count_comes_from_the_format(name):
    assert read_edges(*in_format(name, PATH, None, 5)).num_nodes == (3 if name == "int32" else 5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((PATH - 1,), IndexError, "node -1"),
        ((PATH, None, 2), IndexError, "node 2, but there are 2 nodes"),
        ((PATH.float(),), TypeError, "int64 or int32"),
        ((PATH.tolist(),), TypeError, "is a list"),
        ((torch.zeros(3, 2, dtype=torch.long),), ValueError, r"\[2, num_edges\]"),
        ((PATH, torch.ones(3)), ValueError, "3 rows but 'edge_index' has 2 edges"),
        ((PATH, torch.ones(2, 1)), ValueError, r"\[num_edges\]"),
        ((PATH, torch.ones(2, device="meta")), ValueError, "one device"),
        ((PATH, torch.tensor([1, -2.0])), ValueError, "holds -2"),
        ((PATH, torch.tensor([1, torch.nan])), ValueError, "holds nan"),
        ((PATH, torch.tensor([1, torch.inf])), ValueError, "holds inf"),
        ((PATH * 2**31,), ValueError, "too large for int32"),
        ((torch.eye(3).to_sparse(), torch.ones(3)), ValueError, "matrix's values"),
        ((torch.eye(3).to_sparse(), None, 4), ValueError, r"call for \[4, 4\]"),
        ((torch.ones(2, 3).to_sparse(),), ValueError, r"shape \[2, 3\]"),
    ],
)
def test_bad_graphs_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        read_edges(*arguments)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keep_loops", [False, True])
@pytest.mark.parametrize("sort_by_row", [None, False, True])
def test_undirected_adjacency(kind, keep_loops, sort_by_row, device):
    index, weight = random_graph(kind, device=device)
    if sort_by_row is not None:
        index, weight = sort_edge_index(index, weight, sort_by_row=sort_by_row)
    matrix = undirected_adjacency(
        read_edges(index, weight, 12), weight.dtype, keep_loops=keep_loops
    )
    expected = dense_adjacency(index, weight, 12)
    expected = torch.maximum(expected, expected.T)
    if not keep_loops:
        expected.fill_diagonal_(0)
    assert_close((matrix @ torch.eye(12, dtype=weight.dtype, device=device)).cpu(), expected)


def test_an_edge_of_weight_zero_connects_nothing(device):
    edges = read_edges(PATH.to(device), torch.tensor([1.0, 0.0], device=device), 4)
    count, component = connected_components(undirected_adjacency(edges, torch.float32))
    assert count == 3
    assert component[0] == component[1] != component[2] != component[3]


@pytest.mark.parametrize(
    "layout", [torch.strided, torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
)
def test_features(layout, device):
    def convert(x):
        return x if layout == torch.strided else x.to_sparse(layout=layout)

    x = torch.randint(3, (6, 4), device=device)
    assert_close(read_features(convert(x)) @ torch.eye(4, device=device), x.float())
    with pytest.raises(ValueError, match="NaN or infinite"):
        read_features(convert(x / 0))
