"""Every method works when torch's default dtype is float64."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN

from pyg_mer import (
    MERGCN,
    EmbeddingPropagation,
    ImbalancedLabelPropagation,
    LaplacianLabelPropagation,
    LowRankEmbedding,
    SERWTransform,
    ValuePropagation,
    accelerate,
    knn_affinity,
)

MODEL, TAGS = ImbalancedLabelPropagation(), ImbalancedLabelPropagation(multilabel=True)
# Each cluster of ten has one label, so that cross-validation leaves nodes untested.
Y, NODES = torch.arange(200) // 10 % 2, torch.arange(0, 200, 10)
WRONG = torch.tensor([[0.2, 0.8], [0.8, 0.2]])[Y]
CALLS = {
    "classes": lambda x, index: MODEL.solve(Y, index, NODES).out_of_fold,
    "x": lambda x, index: MODEL(Y, index, NODES, x=x),
    "prior": lambda x, index: MODEL(Y, index, NODES, prior=x[:, :2].softmax(1)),
    "corrections": lambda x, index: MODEL(Y, index, NODES, prior=WRONG.to(x.dtype)),
    "positives": lambda x, index: MODEL.solve(0 * Y, index, NODES, x=x).ranking,
    "soft labels": lambda x, index: MODEL(x[:, :3].softmax(1), index, NODES),
    "tags": lambda x, index: TAGS(x[:, :3] > 0, index, NODES),
    "two sides": lambda x, index: MODEL(Y, EdgeIndex(index, sparse_size=(200, 300)), NODES, x=x),
    "values": lambda x, index: ValuePropagation()(x[:, 0], index, NODES, x=x),
    "harmonic": lambda x, index: LaplacianLabelPropagation("gfhf")(Y, index, NODES),
    "neighbours": lambda x, index: knn_affinity(x)[1],
    "low rank": lambda x, index: LowRankEmbedding(32).fit_transform(x, index),
    "embedding": lambda x, index: EmbeddingPropagation(200, 8).fit_transform(x, index, epochs=2),
    "transform": lambda x, index: SERWTransform(2)(Data(x, index)).edge_serw,
    "MERGCN": lambda x, index: MERGCN(8, 16, 2).to(x.dtype)(x, index),
    "GAT": lambda x, index: accelerate(GAT(8, 16, 2)).to(x.dtype)(x, index),
    "GCN": lambda x, index: accelerate(GCN(8, 16, 2)).to(x.dtype)(x, index),
}


@pytest.fixture(autouse=True)
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_finite_and_differs_between_nodes(name, dtype):
    index = torch.randint(10, (2, 600)) + NODES.repeat(30)
    found = CALLS[name](torch.randn(200, 8, dtype=dtype), index)
    unlabelled = found[torch.arange(len(found)) % 10 > 0]
    assert found.isfinite().all() and unlabelled.std(0).max() > 0
