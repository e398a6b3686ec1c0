import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from examples.distributed import train
from pyg_mer import MERGCN, SERWTransform
from tests.graphs import random_graph

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="names a POSIX loopback interface")


def worker(rank, folder, graphs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=10), world_size=2, rank=rank
    )
    torch.manual_seed(rank)  # Rank 0's parameters must win.
    model = MERGCN(4, 8, 2, 3).double()
    train(model, graphs, 3, "cpu")
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_equal_one_on_both_graphs(tmp_path):
    graphs = [
        Data(torch.randn(12, 4).double(), random_graph(kind)[0], y=torch.rand(12, 3).double())
        for kind in ("directed", "undirected")
    ]
    graphs = list(map(SERWTransform(8), graphs))
    torch.multiprocessing.spawn(worker, (tmp_path, graphs), nprocs=2)

    torch.manual_seed(0)
    model, batch = MERGCN(4, 8, 2, 3).double(), Batch.from_data_list(graphs)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(3):
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index, edge_serw=batch.edge_serw)
        F.binary_cross_entropy_with_logits(out, batch.y).backward()
        optimizer.step()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())
