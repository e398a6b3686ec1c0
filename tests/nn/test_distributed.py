import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.typing import WITH_TORCH_SPARSE

from examples.distributed_sampling import train
from pyg_mer import accelerate
from tests.graphs import random_graph

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="names a POSIX loopback interface"),
    pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="needs the 'sparse' extra"),
]


def worker(rank, folder, data):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=10), world_size=2, rank=rank
    )
    torch.manual_seed(rank)  # Rank 0's parameters must win.
    model = accelerate(GraphSAGE(4, 8, 2, 3).double())
    train(model, data, [-1, -1], 4, 3, "cpu")
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_with_every_neighbour_equal_pyg_on_the_whole_graph(tmp_path):
    data = Data(torch.randn(12, 4).double(), random_graph("directed")[0], y=torch.arange(12) % 3)
    data.train_mask = torch.arange(12) < 7
    torch.multiprocessing.spawn(worker, (tmp_path, data), nprocs=2)

    torch.manual_seed(0)
    model, nodes = GraphSAGE(4, 8, 2, 3).double(), [*range(7), 0]  # The first node fills a part.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[nodes], data.y[nodes]).backward()
        optimizer.step()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())
