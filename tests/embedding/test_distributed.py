import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from pyg_mer import LowRankEmbedding
from tests.embedding.planted import planted_graph, planted_table

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="names a POSIX loopback interface")

# The width, the read-out, and how many of the graphs the first rank holds. 96 is non-linear.
CASES = [
    (8, "weighted", 1),
    (8, "thesis", 2),
    (8, "weighted", 0),
    (96, "plain", 1),
    (96, "plain", 3),
]


def table_shards(rank):
    """Three graphs, shared between the ranks and then all on the second."""
    graphs = [planted_table(90, seed) for seed in range(3)]
    return [graphs[1:], graphs] if rank else [graphs[:1], []]


def fit_shards(rank, folder, graphs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(minutes=10), world_size=2, rank=rank)
    states = []
    for width, readout, cut in CASES:
        model = LowRankEmbedding(width, readout=readout)
        model.fit(graphs[cut:] if rank else graphs[:cut], process_group=dist.group.WORLD)
        states.append(model.state_dict())
    torch.save(states, folder / f"{rank}.pt")
    tables = [
        LowRankEmbedding(16).fit(part, process_group=dist.group.WORLD)
        for part in table_shards(rank)
    ]
    torch.save([model.state_dict() for model in tables], folder / f"tables-{rank}.pt")
    with pytest.raises(ValueError, match=r"\[40, 41\] columns on the ranks"):
        model.fit(planted_graph(20, 40 + rank), process_group=dist.group.WORLD)
    dist.destroy_process_group()


def test_two_processes_equal_one_on_all_graphs(tmp_path):
    graphs = [planted_graph(30 + 9 * seed, seed=seed) for seed in range(3)]
    for graph in graphs:
        graph.x = graph.x.double()
    for graph in graphs[1:]:
        graph.x[:, :3] *= 2  # Only all ranks together show that these columns vary.
    torch.multiprocessing.spawn(fit_shards, (tmp_path, graphs), nprocs=2)
    expected = [LowRankEmbedding(d, readout=name).fit(graphs).state_dict() for d, name, _ in CASES]
    assert expected[0]["word_share"][:3].min() < 1
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, atol=1e-5, rtol=0)
    union = LowRankEmbedding(16).fit(table_shards(1)[1]).state_dict()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"tables-{rank}.pt"), [union] * 2, atol=1e-3, rtol=0)
