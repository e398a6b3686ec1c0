"""Embeds a graph without labels, scores the embeddings and draws them with t-SNE."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from torch_geometric.datasets import KarateClub, Planetoid

from pyg_mer import EmbeddingPropagation, LowRankEmbedding

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="downloads it")
parser.add_argument("--root", default="data")
parser.add_argument("--out", default="embeddings.png", help="where to save the picture")
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
dataset = Planetoid(f"{args.root}/Planetoid", args.dataset) if args.dataset else KarateClub()
data = dataset[0]
graph = data.clone().to(device)
train, test = data.train_mask, data.test_mask if "test_mask" in data else ~data.train_mask

embeddings = {"Attributes": data.x}
for model in LowRankEmbedding(), EmbeddingPropagation(data.num_nodes, data.num_features):
    embeddings[type(model).__name__] = model.fit(graph)(graph).cpu()

figure, axes = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
for axis, (name, z) in zip(axes, embeddings.items(), strict=True):
    classifier = LogisticRegression().fit(z[train], data.y[train])
    accuracy = classifier.score(z[test], data.y[test].numpy())
    print(f"{name}: test accuracy {100 * accuracy:.1f}%")
    tsne = TSNE(perplexity=min(30, len(z) // 5), metric="cosine", random_state=0)
    axis.scatter(*tsne.fit_transform(z.numpy()).T, c=data.y, cmap="tab10", s=max(2, 1000 / len(z)))
    axis.set(title=name, xticks=[], yticks=[])
figure.savefig(args.out, dpi=80)
print(f"Saved {args.out}")
