"""Finds the genres of films in a graph of films, directors and actors."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import IMDB
from torch_geometric.nn import to_hetero
from tqdm import trange

from pyg_mer import MERGCN

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
data = IMDB(f"{args.root}/IMDB")[0].to(device)
films = data["movie"]
features = {kind: F.normalize(x).to_sparse_csr() for kind, x in data.x_dict.items()}

# No relation joins two films, so only the skip connections bring a film its own words.
model = MERGCN((-1, -1), 64, 2, int(films.y.max()) + 1, dropout=0.5, residual=True)
model = to_hetero(model, data.metadata()).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1e-3)

best_validation = test = 0
for _ in trange(args.epochs):
    optimizer.zero_grad()
    logits = model.train()(features, data.edge_index_dict)["movie"]
    F.cross_entropy(logits[films.train_mask], films.y[films.train_mask]).backward()
    optimizer.step()
    with torch.no_grad():
        correct = (
            model.eval()(features, data.edge_index_dict)["movie"].argmax(1) == films.y
        ).float()
    if (validation := correct[films.val_mask].mean()) > best_validation:
        best_validation, test = validation, correct[films.test_mask].mean().item()

print(f"Test accuracy: {100 * test:.1f}%")
