"""Trains an accelerated GraphSAGE on one large graph, in several processes with sampled neighbours.

torchrun --standalone --nproc-per-node 2 examples/distributed_sampling.py

Every process holds the whole graph, and samples around its own part of the training nodes. It
needs the 'sparse' extra or pyg-lib.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.datasets import Amazon
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import RandomNodeSplit
from tqdm import trange

from pyg_mer import accelerate


def train(model, data, fan_out, batch_size, epochs, device):
    """Every process calls this with the same graph. `batch_size` counts one process's nodes."""
    nodes, rank, world = data.train_mask.nonzero().flatten(), dist.get_rank(), dist.get_world_size()
    # A process with one batch more than the others would wait for them forever. So, as in
    # DistributedSampler, a few nodes are repeated to make the parts equal.
    nodes = torch.cat([nodes, nodes[: -len(nodes) % world]])[rank::world]
    loader = NeighborLoader(data, fan_out, nodes, batch_size=batch_size, shuffle=True)
    parallel = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.Adam(parallel.parameters(), lr=0.01)
    for _ in (progress := trange(epochs, disable=rank > 0)):
        for batch in loader:
            batch = batch.to(device)
            optimizer.zero_grad()
            out = parallel(batch.x, batch.edge_index)[: batch.batch_size]
            loss = F.cross_entropy(out, batch.y[: batch.batch_size])
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=loss.item())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    torch.get_device_module(device).set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    if local_rank == 0:  # One process on each machine downloads while the others wait.
        Amazon(f"{args.root}/Amazon", "Computers")
    dist.barrier()
    dataset = Amazon(f"{args.root}/Amazon", "Computers")
    torch.manual_seed(0)  # All processes must draw the same split,
    data = RandomNodeSplit(num_val=0.0, num_test=0.9)(dataset[0])
    torch.manual_seed(1 + dist.get_rank())  # and then their own neighbours and dropout.

    sizes = dataset.num_features, 64, 2, dataset.num_classes
    model = accelerate(GraphSAGE(*sizes, dropout=0.2, norm="batch_norm"))
    train(model, data, [10, 10], 128, args.epochs, device)
    is_first = dist.get_rank() == 0
    dist.destroy_process_group()

    if is_first:  # PyG's inference takes every neighbour, one layer and one batch at a time.
        out = model.eval().inference(NeighborLoader(data, [-1], batch_size=2048), device)
        correct = (out.argmax(1) == data.y)[data.test_mask]
        print(f"Test accuracy: {100 * correct.float().mean().item():.1f}%")


if __name__ == "__main__":
    main()
