"""Draws what different heads attend to on the karate club graph."""

import argparse

import matplotlib.pyplot as plt
import torch
from matplotlib.collections import LineCollection
from scipy.sparse.csgraph import shortest_path
from sklearn.manifold import smacof
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import to_scipy_sparse_matrix

from pyg_mer import entropy_rate, serw_norm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--picture", default="heads.png")
args = parser.parse_args()

data = KarateClub()[0]
distances = shortest_path(to_scipy_sparse_matrix(data.edge_index).tocsr())
places = torch.from_numpy(smacof(distances, n_init=8, random_state=0)[0])

lengths = [0, 1, float("inf")]
options = {"walk_lengths": lengths, "variant": "unnorm", "add_self_loops": False}
(source, target), weights = serw_norm(data.edge_index, **options)
rates = entropy_rate(data.edge_index, walk_lengths=lengths, add_self_loops=False)
# The half of an edge that touches a node shows how much that node takes from the other end.
halves = torch.stack([places[target], (places[target] + places[source]) / 2], dim=1)

figure, axes = plt.subplots(1, len(lengths), figsize=(11, 3.8), layout="constrained")
for axis, length, head, rate in zip(axes, lengths, weights.t(), rates, strict=True):
    axis.add_collection(LineCollection(halves.numpy(), linewidths=7 * head.numpy(), color="0.35"))
    axis.scatter(*places.t(), c=data.y, cmap="Set1", vmax=8, s=70, zorder=2, edgecolors="white")
    axis.set_title(f"Walk length {length}: entropy rate {rate:.2f}")
    axis.axis("off")
figure.savefig(args.picture, dpi=90)
print(f"Saved {args.picture}")
