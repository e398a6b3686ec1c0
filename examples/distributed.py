"""Trains MERGCN on PPI with DistributedDataParallel, one graph a process and step.

torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from torch_geometric.datasets import PPI
from torch_geometric.loader import DataLoader
from tqdm import trange

from pyg_mer import MERGCN, SERWTransform


def train(model, graphs, epochs, device):
    """Every process calls this with all the graphs, and trains on its share of them."""
    parallel = DistributedDataParallel(model.to(device))
    sampler = DistributedSampler(graphs)
    optimizer = torch.optim.Adam(parallel.parameters(), lr=0.005)
    for epoch in (progress := trange(epochs, disable=dist.get_rank() > 0)):
        sampler.set_epoch(epoch)
        for data in DataLoader(graphs, sampler=sampler):
            data = data.to(device)
            optimizer.zero_grad()
            out = parallel(data.x, data.edge_index, edge_serw=data.edge_serw)
            loss = F.binary_cross_entropy_with_logits(out, data.y)
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=loss.item())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--epochs", type=int, default=25)
    args = parser.parse_args()

    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    torch.get_device_module(device).set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    if local_rank == 0:  # One process on each machine downloads while the others wait.
        PPI(f"{args.root}/PPI")
    dist.barrier()
    graphs = list(PPI(f"{args.root}/PPI", transform=SERWTransform(heads=6)))

    model = MERGCN(50, 1024, 3, 121, heads=4, output_heads=6, residual=True, norm="graph_norm")
    train(model, graphs, args.epochs, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
