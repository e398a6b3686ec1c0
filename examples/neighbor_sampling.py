"""Trains MERGCN on Amazon Computers with sampled neighbours. Needs the 'sparse' extra."""

import argparse
import statistics

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Amazon
from torch_geometric.loader import NeighborLoader
from torch_geometric.transforms import RandomNodeSplit
from tqdm import trange

from pyg_mer import MERGCN, SamplingCorrection, SERWTransform

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--seeds", type=int, default=1)
args = parser.parse_args()

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The weights come from the full graph, and travel with each batch as an edge attribute.
dataset = Amazon(f"{args.root}/Amazon", "Computers", transform=SERWTransform(heads=8))


def run(seed):
    torch.manual_seed(seed)
    data = RandomNodeSplit(num_val=0.0, num_test=0.9)(dataset[0])
    loader = NeighborLoader(
        data,
        num_neighbors=[30, 15],
        input_nodes=data.train_mask,
        batch_size=256,
        shuffle=True,
        transform=SamplingCorrection(data),
    )
    model = MERGCN(dataset.num_features, 64, 2, dataset.num_classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    # A falling rate averages out the noise of sampling.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    for _ in (progress := trange(args.epochs)):
        for batch in loader:
            batch = batch.to(device)
            optimizer.zero_grad()
            out = model(batch.x, batch.edge_index, edge_serw=batch.edge_serw)
            loss = F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item())

    out = model.eval().inference(NeighborLoader(data, num_neighbors=[-1], batch_size=2048))
    return 100 * (out.argmax(1) == data.y)[data.test_mask].float().mean().item()


print(f"Test accuracy: {statistics.mean(map(run, range(args.seeds))):.1f}%")
