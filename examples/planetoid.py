"""Trains MERGCN on a citation graph, with the architecture of Deng (2021)."""

import argparse
import copy
import statistics

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.transforms import NormalizeFeatures
from tqdm import trange

from pyg_mer import MERGCN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], default="Cora")
parser.add_argument("--root", default="data")
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--epochs", type=int, default=1000)
args = parser.parse_args()

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = Planetoid(f"{args.root}/Planetoid", args.dataset, transform=NormalizeFeatures())
data = dataset[0].to(device)
x = data.x.to_sparse()


def run(seed):
    torch.manual_seed(seed)
    model = MERGCN(
        dataset.num_features,
        hidden_channels=64,
        num_layers=2,
        out_channels=dataset.num_classes,
        output_heads=8 if args.dataset == "PubMed" else 1,
        dropout=0.6,
        input_dropout=0.6,
        feature_dropout=0.6,
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    def loss(mask):
        return F.cross_entropy(model(x, data.edge_index)[mask], data.y[mask])

    lowest, best_epoch = torch.inf, 0
    for epoch in trange(args.epochs, desc=f"Seed {seed}", leave=False):
        model.train()
        optimizer.zero_grad()
        loss(data.train_mask).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            validation_loss = loss(data.val_mask)
        if validation_loss < lowest:
            lowest, best_epoch, state = validation_loss, epoch, copy.deepcopy(model.state_dict())
        if epoch == best_epoch + 100:
            break
    model.load_state_dict(state)
    correct = model(x, data.edge_index).argmax(1) == data.y
    return 100 * correct[data.test_mask].float().mean().item()


scores = [run(seed) for seed in range(args.seeds)]
print(f"Test accuracy: {statistics.mean(scores):.1f}% ± {statistics.pstdev(scores):.1f}")
