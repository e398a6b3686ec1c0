"""Trains on PPI: MERGCN with weights that are stored with the data set, or the original GAT."""

import argparse
import time

import torch
import torch.nn.functional as F
from torch_geometric.datasets import PPI
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphNorm
from tqdm import trange

from pyg_mer import MERGCN, GATConv, SERWTransform

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class WeightedPPI(PPI):
    """Keeps the transformed graphs apart from those of a plain PPI in the same folder."""

    @property
    def processed_dir(self):
        return f"{self.root}/processed_serw"


class GAT(torch.nn.Module):
    """The architecture of Veličković et al. (2018) for PPI, which PyG's example has too."""

    def __init__(self, width, norm):
        super().__init__()
        self.hidden = torch.nn.ModuleList(
            GATConv(size, width // 4, heads=4, residual=True) for size in (50, width)
        )
        self.norms = torch.nn.ModuleList(GraphNorm(width) for _ in self.hidden) if norm else None
        self.output = GATConv(width, 121, heads=6, concat=False, residual=True)

    def forward(self, x, edge_index, batch, **_):
        for layer, conv in enumerate(self.hidden):
            x = conv(x, edge_index)
            x = F.elu(self.norms[layer](x, batch) if self.norms else x)
        return self.output(x, edge_index)


def predict(model, batch):
    return model(batch.x, batch.edge_index, edge_serw=batch.edge_serw, batch=batch.batch)


@torch.no_grad()
def micro_f1(model, loader):
    model.eval()
    guess = torch.cat([predict(model, batch.to(device)) > 0 for batch in loader]).cpu()
    y = loader.dataset.y
    return 200 * ((guess * y).sum() / (guess.sum() + y.sum())).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--model", choices=["MERGCN", "GAT"], default="MERGCN")
    parser.add_argument("--lr", type=float, help="the highest rate: 0.02, or 0.005 for GAT")
    parser.add_argument(
        "--norm", action="store_true", help="normalise GAT over each graph, as MERGCN"
    )
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--hidden-channels", type=int, default=1024)
    args = parser.parse_args()

    torch.manual_seed(0)
    train_loader, val_loader, test_loader = (
        DataLoader(
            WeightedPPI(f"{args.root}/PPI", split, pre_transform=SERWTransform(heads=6)),
            shuffle=split == "train",
        )
        for split in ("train", "val", "test")
    )

    if args.model == "GAT":
        model, lr = GAT(args.hidden_channels, args.norm).to(device), args.lr or 0.005
    else:
        # Normalising each channel over a graph's nodes saves most of the epochs.
        options = {"heads": 4, "output_heads": 6, "residual": True, "norm": "graph_norm"}
        model, lr = MERGCN(50, args.hidden_channels, 3, 121, **options).to(device), args.lr or 0.02
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, lr, args.epochs * len(train_loader), pct_start=0.1, cycle_momentum=False
    )

    start = time.perf_counter()
    for _ in (progress := trange(args.epochs)):
        model.train()
        for batch in train_loader:
            batch = batch.to(device)
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(predict(model, batch), batch.y).backward()
            optimizer.step()
            schedule.step()
        progress.set_postfix(validation=micro_f1(model, val_loader))

    print(f"Trained and validated in {time.perf_counter() - start:.0f} s")
    print(f"Test micro-F1: {micro_f1(model, test_loader):.1f}%")


if __name__ == "__main__":
    main()
