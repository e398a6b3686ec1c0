"""Ranks accounts from a few confirmed frauds, in a simulated payment network with fraud rings."""

import argparse

import torch
from sklearn.metrics import average_precision_score
from torch_geometric.nn import LabelPropagation
from torch_geometric.utils import to_undirected

from pyg_mer import ImbalancedLabelPropagation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="draws the network and the labels")
torch.manual_seed(parser.parse_args().seed)
ACCOUNTS, RINGS, RING_SIZE = 20_000, 10, 30

# Everybody pays two accounts, mostly popular ones. Members of a ring also pay three of their own.
payer = torch.arange(ACCOUNTS).repeat(2)
payee = torch.randperm(ACCOUNTS)[(ACCOUNTS * torch.rand(len(payer)) ** 2).long()]
member = torch.arange(RINGS * RING_SIZE).repeat(3)
accomplice = member // RING_SIZE * RING_SIZE + torch.randint_like(member, RING_SIZE)
edge_index = to_undirected(
    torch.stack([torch.cat([payer, member]), torch.cat([payee, accomplice])])
)
y = (torch.arange(ACCOUNTS) < RINGS * RING_SIZE).long()

# An audit of random accounts confirms a few frauds, and clears the rest.
audited = torch.rand(ACCOUNTS) < 0.08
confirmed, truth = audited & (y == 1), y[~audited]
print(
    f"{int(confirmed.sum())} frauds confirmed, {int(truth.sum())} more among {len(truth)} accounts"
)

model = ImbalancedLabelPropagation()
probabilities = model(y, edge_index, audited)
rankings = {
    "Confirmed frauds alone, ranking": model.solve(y, edge_index, confirmed).ranking,
    "Whole audit, probabilities": probabilities,
    "Whole audit, PyG's LabelPropagation": LabelPropagation(50, 0.9)(y, edge_index, audited),
}
for name, scores in rankings.items():
    print(f"{name}: average precision {average_precision_score(truth, scores[~audited, 1]):.1%}")
flagged = probabilities[~audited, 1] > 0.5
print(f"Test precision of the {int(flagged.sum())} flagged: {truth[flagged].float().mean():.1%}")
