"""Classifies the graphs of a TU data set with SERWConv and pooling."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import Linear, global_add_pool
from torch_geometric.transforms import Constant
from tqdm import trange

from pyg_mer import SERWConv, SERWTransform

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", default="PROTEINS")
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=30)
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = TUDataset(f"{args.root}/TU", args.dataset).shuffle()
# Some sets have no node features, so every node gets a constant one.
add_constant, add_weights = Constant(), SERWTransform(heads=4)
graphs = [add_weights(add_constant(data)) for data in dataset]
train_graphs, test_graphs = graphs[len(graphs) // 5 :], graphs[: len(graphs) // 5]


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(SERWConv(-1, 16, heads=4, residual=True) for _ in range(3))
        self.lin = Linear(64, dataset.num_classes)

    def forward(self, batch):
        x = batch.x
        for conv in self.convs:
            x = F.leaky_relu(conv(x, batch.edge_index, edge_serw=batch.edge_serw))
        return self.lin(global_add_pool(x, batch.batch))


model = Classifier().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

for _ in (progress := trange(args.epochs)):
    for batch in DataLoader(train_graphs, batch_size=32, shuffle=True):
        batch = batch.to(device)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=loss.item())

correct = 0
for batch in DataLoader(test_graphs, batch_size=128):
    batch = batch.to(device)
    correct += int((model.eval()(batch).argmax(1) == batch.y).sum())
print(f"Test accuracy: {100 * correct / len(test_graphs):.1f}%")
