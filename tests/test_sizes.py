"""A size that is an integer of NumPy or torch is a size."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub

import pyg_mer as mer

DATA = KarateClub()[0]
GRAPH, Y = (DATA.x, DATA.edge_index), DATA.y.where(DATA.train_mask, -1)


def embedding_propagation(n):
    model = mer.EmbeddingPropagation(n(34), n(34), n(8), seed=n(1))
    model.fit(*GRAPH, epochs=n(2), batch_size=n(20), num_neighbors=n(3))
    return model(*GRAPH, num_nodes=n(34)), model.state_dict()


def low_rank(n):
    model = mer.LowRankEmbedding(n(8), num_hops=n(2), seed=n(1))
    return model.fit_transform(*GRAPH, num_nodes=n(34)), model.state_dict()


USES = [
    lambda n: mer.SERWConv(n(34), n(3), n(2), hops=n(2))(*GRAPH),
    lambda n: mer.GATConv((n(34), n(34)), n(3), n(2), edge_dim=n(1))(*GRAPH, torch.ones(156)),
    lambda n: mer.MERGCN(n(34), n(8), n(2), n(4), n(2), n(3), output_hops=n(2))(*GRAPH),
    lambda n: mer.serw_norm(DATA.edge_index, None, (n(34), n(35)), heads=n(2)),
    lambda n: mer.PreparedGraph(DATA.edge_index, None, n(35), heads=n(2)).matrix.values,
    lambda n: mer.SERWTransform(n(2))(DATA).edge_serw,
    lambda n: mer.KNNAffinity(n(3))(DATA).edge_index,
    lambda n: mer.knn_affinity(DATA.x, n(3)),
    lambda n: mer.ImbalancedLabelPropagation(max_iter=n(99))(Y, GRAPH[1], num_classes=n(5)),
    lambda n: mer.ImbalancedLabelClassifier(n(3)).fit(DATA.x, Y).label_distributions_,
    lambda n: [test for _, test in mer.LabelledKFold(n(2)).split(DATA.x, DATA.y)],
    embedding_propagation,
    low_rank,
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", [np.int8, np.uint64, torch.tensor])
def test_the_result_is_that_of_pythons_integer(use, kind):
    results = []
    for each in int, kind:
        torch.manual_seed(0)
        results.append(use(each))
    assert_close(*results)


@pytest.mark.parametrize("size", [True, np.True_, torch.tensor(True), 2.0, torch.tensor([1, 2])])
def test_other_values_are_no_sizes(size):
    with pytest.raises(TypeError, match="'out_channels' must be an integer"):
        mer.SERWConv(4, size)
