"""Trains MERGCN on a citation graph, learning from its unlabelled nodes too."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from tqdm import trange

from pyg_mer import MERGCN, consistency_loss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--dataset", choices=["Cora", "CiteSeer"], default="Cora")
parser.add_argument("--epochs", type=int, default=400)
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = Planetoid(f"{args.root}/Planetoid", args.dataset)
data = dataset[0].to(device)
x = F.normalize(data.x, p=1).to_sparse()

noise = {"dropout": 0.5, "input_dropout": 0.5, "feature_dropout": 0.5, "node_dropout": 0.5}
model = MERGCN(x.size(1), 64, 2, dataset.num_classes, output_hops=4, **noise).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

best_validation = -1
for epoch in trange(args.epochs):
    # One pass without noise serves as the validation and as the teacher.
    with torch.no_grad():
        teacher = model.eval()(x, data.edge_index)
    correct = (teacher.argmax(1) == data.y).float()
    if correct[data.val_mask].mean() > best_validation:
        best_validation, test = correct[data.val_mask].mean(), correct[data.test_mask].mean()

    optimizer.zero_grad()
    logits = model.train()(x, data.edge_index)
    loss = F.cross_entropy(logits[data.train_mask], data.y[data.train_mask])
    # The teacher knows nothing at first, so its say grows slowly.
    loss = loss + min(epoch / 100, 1) * consistency_loss(logits, teacher)
    loss.backward()
    optimizer.step()

print(f"Test accuracy: {100 * test:.1f}%")
