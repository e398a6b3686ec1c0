"""Trains MERGCN on PPI, with weights that are computed once and stored with the data set."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import PPI
from torch_geometric.loader import DataLoader
from tqdm import trange

from pyg_mer import MERGCN, SERWTransform

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=25)
parser.add_argument("--hidden-channels", type=int, default=1024)
args = parser.parse_args()


class WeightedPPI(PPI):
    """Keeps the transformed graphs apart from those of a plain PPI in the same folder."""

    @property
    def processed_dir(self):
        return f"{self.root}/processed_serw"


torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
train_loader, val_loader, test_loader = (
    DataLoader(
        WeightedPPI(f"{args.root}/PPI", split, pre_transform=SERWTransform(heads=6)),
        shuffle=split == "train",
    )
    for split in ("train", "val", "test")
)

# Normalising each channel over a graph's nodes saves most of the epochs.
model = MERGCN(
    50, args.hidden_channels, 3, 121, heads=4, output_heads=6, residual=True, norm="graph_norm"
).to(device)
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, 0.02, args.epochs * len(train_loader), pct_start=0.1, cycle_momentum=False
)


def predict(batch):
    return model(batch.x, batch.edge_index, edge_serw=batch.edge_serw, batch=batch.batch)


@torch.no_grad()
def micro_f1(loader):
    model.eval()
    guess = torch.cat([predict(batch.to(device)) > 0 for batch in loader]).cpu()
    y = loader.dataset.y
    return 200 * ((guess * y).sum() / (guess.sum() + y.sum())).item()


for _ in (progress := trange(args.epochs)):
    model.train()
    for batch in train_loader:
        batch = batch.to(device)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(predict(batch), batch.y).backward()
        optimizer.step()
        schedule.step()
    progress.set_postfix(validation=micro_f1(val_loader))

print(f"Test micro-F1: {micro_f1(test_loader):.1f}%")
