"""Predicts whether molecules are mutagenic, with attention that reads the type of each bond."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, MLP, global_add_pool
from tqdm import trange

from pyg_mer import accelerate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=30)
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
molecules = TUDataset(f"{args.root}/TU", "Mutagenicity").shuffle()
train_loader = DataLoader(list(molecules[0.2:]), batch_size=64, shuffle=True)

atoms = GAT(-1, 64, 3, heads=4, edge_dim=molecules.num_edge_features, residual=True, norm="batch")
readout = MLP([64, 64, molecules.num_classes])
model = accelerate(torch.nn.ModuleList([atoms, readout])).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)


def predict(batch):
    x = atoms(batch.x, batch.edge_index, edge_attr=batch.edge_attr)
    return readout(global_add_pool(x.relu(), batch.batch))


for _ in (progress := trange(args.epochs)):
    for batch in train_loader:
        batch = batch.to(device)
        optimizer.zero_grad()
        loss = F.cross_entropy(predict(batch), batch.y)
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=loss.item())

model.eval()
(test,) = DataLoader(molecules[:0.2], batch_size=len(molecules))
correct = predict(test.to(device)).argmax(1) == test.y
print(f"Test accuracy: {100 * correct.float().mean().item():.1f}%")
