"""Predicts hidden citations. The links are split first, so that the weights know no test link."""

import argparse

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from sklearn.metrics import roc_auc_score
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import negative_sampling
from tqdm import trange

from pyg_mer import MERGCN, SERWTransform

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], default="Cora")
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
data = Planetoid(f"{args.root}/Planetoid", args.dataset, transform=T.NormalizeFeatures())[0]
split = T.RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
train, validation, test = (SERWTransform(heads=8)(part).to(device) for part in split(data))

model = MERGCN(data.num_features, 128, 2, 64).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def scores(graph, links):
    z = model(graph.x, graph.edge_index, edge_serw=graph.edge_serw)
    return (z[links[0]] * z[links[1]]).sum(1)


@torch.no_grad()
def roc_auc(graph):
    return roc_auc_score(graph.edge_label.cpu(), scores(graph, graph.edge_label_index).cpu())


best_validation = test_score = 0
for _ in trange(args.epochs):
    negatives = negative_sampling(train.edge_index, train.num_nodes, len(train.edge_label))
    links = torch.cat([train.edge_label_index, negatives], dim=1)
    labels = F.pad(train.edge_label, (0, negatives.size(1)))
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(scores(train, links), labels).backward()
    optimizer.step()
    if (score := roc_auc(validation)) > best_validation:
        best_validation, test_score = score, roc_auc(test)

print(f"Test ROC AUC: {100 * test_score:.1f}%")
