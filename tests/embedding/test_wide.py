"""Many small graphs in a million hashed columns cost what their entries cost."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Batch, Data

from pyg_mer import LowRankEmbedding
from pyg_mer.embedding.graph import read_input
from pyg_mer.embedding.low_rank.model import READOUTS
from pyg_mer.embedding.pooling import pooled
from tests.embedding.planted import planted_graph


class Touched(TorchDispatchMode):
    """The size of every dense tensor that an operator reads whole or returns."""

    LOOK_UPS = (torch.ops.aten.index.Tensor, torch.ops.aten.index_select.default)

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = tree_leaves([result, args[1:] if operator in self.LOOK_UPS else args])
        dense = (t for t in tensors if torch.is_tensor(t) and t.layout == torch.strided)
        self.sizes += [tensor.numel() for tensor in dense]
        return result


def hashed_graph(seed, width, words=None):
    """Ten nodes with counts in 40 columns, of the first `words`, and a measurement in the last."""
    data, generator = planted_graph(10, seed=seed), torch.Generator().manual_seed(seed)
    x = torch.cat([data.x, 50 + torch.randn(10, 1, generator=generator)], 1).double()
    columns = torch.randint(words or width - 1, (41,), generator=generator)
    columns[-1] = width - 1
    row, col = x.nonzero().T
    data.x = torch.sparse_coo_tensor(torch.stack([row, columns[col]]), x[row, col], (10, width))
    return data


def test_a_fit_does_not_go_over_the_columns_for_each_graph():
    width, counts = 10**6, []
    for number in 10, 40:
        graphs = [hashed_graph(seed, width) for seed in range(number)]
        with Touched() as touched:
            LowRankEmbedding(4, num_hops=1).fit(graphs)
        counts.append(sum(size >= width for size in touched.sizes))
    assert 0 < counts[1] < 1.2 * counts[0]


@pytest.mark.parametrize("readout", READOUTS)
def test_a_call_touches_neither_all_columns_nor_all_used_ones(readout):
    graphs = [hashed_graph(seed, 10**5) for seed in range(100)]
    model = LowRankEmbedding(4, readout=readout).fit(graphs)
    model(graphs[0])
    with Touched() as touched:
        model(graphs[1])
    assert 0 < max(touched.sizes) < len(model.projection) / 4


@pytest.mark.parametrize("attributes", ["auto", "words", "measured", "raw"])
@pytest.mark.parametrize(("readout", "dim"), [("weighted", 8), ("thesis", 8), ("plain", 140)])
def test_small_wide_graphs_equal_their_dense_union(readout, dim, attributes, device):
    graphs = [hashed_graph(seed, 2000, words=60).to(device) for seed in range(8)]
    for graph in graphs:
        graph.edge_weight = torch.rand(graph.num_edges).double().to(device) + 1
    dense = [Data(g.x.to_dense(), g.edge_index, edge_weight=g.edge_weight) for g in graphs]
    graphs[1].edge_weight, dense[1].edge_weight = None, torch.ones_like(dense[1].edge_weight)
    model, expected = (
        LowRankEmbedding(dim, readout=readout, attributes=attributes).to(device) for _ in range(2)
    )
    model.fit(graphs)
    expected.fit(Batch.from_data_list(dense))
    unseen = hashed_graph(9, 2000, words=90).to(device)
    # Beside this node, whose entries outnumber the columns, the whole state is used.
    filler = Data(torch.ones(1, 2000).double().to(device), unseen.edge_index[:, :0])
    for graph in graphs[1], unseen:
        whole = Batch.from_data_list([Data(graph.x.to_dense(), graph.edge_index), filler])
        assert_close(model(graph), expected(whole)[:10], atol=1e-5, rtol=0)


def test_a_call_follows_a_new_fit_and_a_load():
    first, second = ([hashed_graph(s, 2000, words) for s in range(3)] for words in (50, 80))
    model, other = LowRankEmbedding(8).fit(first), LowRankEmbedding(8).fit(second)
    before, state = model(first[0]), model.state_dict()
    assert_close(model.fit(second)(first[0]), other(first[0]))
    model.load_state_dict(state)
    assert_close(model(first[0]), before)


def test_a_pool_is_no_larger_than_the_columns_call_for():
    graphs = [read_input(hashed_graph(seed, 2000)) for seed in range(20)]
    assert [pool.num_nodes for pool in pooled(graphs, 2000)] == [30] * 6 + [20]


def test_small_sparse_graphs_are_joined_up_to_a_bound(monkeypatch):
    graphs = [planted_graph(30, seed=seed) for seed in range(40)]
    for graph in graphs:
        graph.x = graph.x.double().to_sparse()
    expected = LowRankEmbedding(8).fit(graphs).state_dict()
    monkeypatch.undo()
    sizes = [pool.num_nodes for pool in pooled(map(read_input, graphs), 40)]
    assert sizes == [480, 480, 240]  # A graph counts about 2,100, so sixteen fill a pool.
    assert_close(LowRankEmbedding(8).fit(graphs).state_dict(), expected, atol=1e-5, rtol=0)
