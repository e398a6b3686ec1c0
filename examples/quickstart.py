"""Trains MERGCN on the karate club graph, or on a Planetoid graph."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import KarateClub, Planetoid

from pyg_mer import MERGCN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="downloads it")
parser.add_argument("--root", default="data")
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = Planetoid(f"{args.root}/Planetoid", args.dataset) if args.dataset else KarateClub()
data = dataset[0].to(device)
x = F.normalize(data.x, p=1).to_sparse()
test_mask = data.test_mask if "test_mask" in data else ~data.train_mask

model = MERGCN(dataset.num_features, 64, 2, dataset.num_classes, dropout=0.6).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

for epoch in range(1, 201):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x, data.edge_index)[data.train_mask], data.y[data.train_mask])
    loss.backward()
    optimizer.step()
    if epoch % 40 == 0:
        print(f"Epoch {epoch:3d}: loss {loss.item():.3f}")

correct = model.eval()(x, data.edge_index).argmax(1) == data.y
print(f"Test accuracy: {100 * correct[test_mask].float().mean().item():.1f}%")
