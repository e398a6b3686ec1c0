import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_mer import LowRankEmbedding
from pyg_mer.embedding.low_rank import nonlinear
from tests.embedding import oracle
from tests.graphs import KINDS, random_graph

# At a width of 25 and a rank of 3.
LINEAR = [0, 1, 2, 12, 13, 14]
SPARE = [column for column in range(25) if column not in LINEAR]


def measured_graph(kind, size, seed):
    edge_index, weight = random_graph(kind, size, 3 * size, seed)
    x = torch.randn(size, 3).double() @ torch.tensor([[3, 1, 0], [0, 2, 1], [0, 0, 1.0]]).double()
    return Data(x, edge_index, edge_weight=weight)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "edgeless"])
def test_seen_and_unseen_graphs_equal_the_dense_formula(kind, device, kernel, monkeypatch):
    monkeypatch.setattr(nonlinear, "CACHED_ROWS", 32)
    seen = measured_graph(kind, 60, 0)
    both = Batch.from_data_list([seen, measured_graph(kind, 15, 1)])
    a = oracle.undirected(both.edge_index, both.edge_weight, 75)
    expected = oracle.nonlinear_kernel(
        oracle.standardised(both.x, slice(60)), a, len(SPARE), fitted=60
    )
    features = LowRankEmbedding(25).fit(seen.to(device))(both.to(device)).cpu()[:, SPARE]
    assert_close(features @ features.T, expected)


def test_the_linear_form_is_the_same_with_zeros_in_the_spare_columns():
    data = measured_graph("directed", 60, 0)
    full, linear = (LowRankEmbedding(25, nonlinear=on).fit(data)(data) for on in (True, False))
    assert torch.equal(full[:, LINEAR], linear[:, LINEAR])
    assert not linear[:, SPARE].any()
    assert torch.linalg.matrix_rank(full) == 25


def test_the_seed_decides_the_landmarks():
    data, state = measured_graph("directed", 60, 0), torch.get_rng_state()
    first, again, other = (LowRankEmbedding(25, seed=s).fit(data)(data) for s in (3, 3, 4))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, again)
    assert not torch.allclose(first, other, atol=0.01)


def test_a_linear_probe_learns_what_is_not_linear_in_a_node_and_its_neighbour():
    x, pairs = torch.randn(1200, 2), torch.arange(1200).view(-1, 2).T
    y = (x[:, 0] * x[torch.arange(1200) ^ 1, 1]).sign()
    scores = []
    for on in True, False:
        z = LowRankEmbedding(128, nonlinear=on).fit(x, pairs)(x, pairs).double()
        train = z[:800]
        weight = torch.linalg.solve(
            train.T @ train + torch.eye(128) / 100, train.T @ y[:800].double()
        )
        scores.append(float(((z[800:] @ weight).sign() == y[800:]).float().mean()))
    assert scores[0] > 0.85
    assert scores[1] < 0.6
