"""What cannot fit is refused by name. Were anything allocated first, these would not finish."""

import pytest
import torch

from pyg_mer import (
    MERGCN,
    GATConv,
    PreparedGraph,
    SERWConv,
    SERWTransform,
    entropy_rate,
    limits,
    serw_norm,
)

EDGE = torch.tensor([[0, 1], [1, 0]])


@pytest.fixture(autouse=True)
def sixteen_gibibytes(monkeypatch):
    monkeypatch.setattr(limits, "total_memory", lambda device: 2**34)


@pytest.mark.parametrize("function", [serw_norm, entropy_rate, PreparedGraph])
@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((EDGE * 2_000_000_000,), {"heads": 1}, "'edge_index' names node 2000000000, which needs"),
        ((EDGE * 2**40,), {"heads": 1}, "'edge_index' names node 1099511627776, too large"),
        ((EDGE, None, 2_000_000_000), {"heads": 1}, "'num_nodes' is 2000000000"),
        ((EDGE,), {"walk_lengths": [10**9]}, "'walk_lengths' holds 1000000000"),
        ((EDGE,), {"heads": 10**9}, "'heads' must be at most 100000"),
        ((EDGE, None, 10**7), {"heads": 10**4}, "'heads' is 10000 on a graph of 10000000 nodes"),
    ],
)
def test_graphs_and_walks(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SERWTransform(10**9), "'heads'"),
        (lambda: SERWConv(4, 2, heads=10**9), "'heads'"),
        (lambda: SERWConv(4, 2, hops=10**9), "'hops'"),
        (lambda: SERWConv(10**6, 10**6), "'in_channels' is 1000000, 'out_channels' 1000000"),
        (lambda: GATConv(-1, 10**11), "'out_channels' 100000000000"),
        (lambda: GATConv(4, 10**4, edge_dim=10**7), "'edge_dim' is 10000000"),
        (lambda: MERGCN(4, 10**11, 2), "'hidden_channels'"),
        (lambda: MERGCN(4, 8, 10**9), "'num_layers'"),
        (lambda: SERWConv(1, 10**6)(torch.ones(10**5, 1), EDGE), "'out_channels'"),
        (lambda: SERWConv(-1, 10**6)(torch.ones(2, 10**5), EDGE), "'out_channels'"),
    ],
)
def test_layers(make, message):
    with pytest.raises(ValueError, match=message):
        make()
