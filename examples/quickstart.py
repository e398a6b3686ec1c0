"""Classifies the nodes of the karate club graph, or of a Planetoid graph, in four ways."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import KarateClub, Planetoid
from torch_geometric.nn import GCN

from pyg_mer import MERGCN, ImbalancedLabelPropagation, LowRankEmbedding, accelerate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="downloads it")
parser.add_argument("--root", default="data")
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = Planetoid(f"{args.root}/Planetoid", args.dataset) if args.dataset else KarateClub()
data = dataset[0].to(device)
test_mask = data.test_mask if "test_mask" in data else ~data.train_mask


def train(model, *inputs):
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(200):
        optimizer.zero_grad()
        F.cross_entropy(model(*inputs)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return model.eval()(*inputs)


def report(name, scores):
    correct = scores.argmax(1) == data.y
    print(f"Test accuracy of {name}: {correct[test_mask].float().mean():.1%}")


print("The first run compiles the kernels, which later runs load from disk.")
x, classes = F.normalize(data.x, p=1), dataset.num_classes

gcn = accelerate(GCN(data.num_features, 64, 2, classes, dropout=0.6))
report("PyG's GCN, accelerated", train(gcn, x, data.edge_index))

propagation = ImbalancedLabelPropagation()
report("label propagation", propagation(data.y, data.edge_index, data.train_mask, x=data.x))

embedding = LowRankEmbedding().fit_transform(data)
probe = torch.nn.Linear(embedding.size(1), classes)
report("a linear model on the embedding", train(probe, embedding))

mergcn = MERGCN(data.num_features, 64, 2, classes, dropout=0.6)
report("MERGCN", train(mergcn, x, data.edge_index))
