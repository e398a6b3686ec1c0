"""An epoch of the thesis's model beside one of the model in PyG's `examples/gat.py`."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn import ELU, Dropout
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, Sequential
from torch_geometric.transforms import NormalizeFeatures

from benchmarks import harness
from benchmarks.mergcn.tasks import PLANETOID
from pyg_mer import MERGCN


def gat(features: int, classes: int) -> torch.nn.Module:
    call = "x, edge_index -> x"
    first = GATConv(features, 8, heads=8, dropout=0.6)
    second = GATConv(64, classes, concat=False, dropout=0.6)
    layers = [(Dropout(0.6), "x -> x"), (first, call), ELU(), Dropout(0.6), (second, call)]
    return Sequential("x, edge_index", layers)


def epoch_ms(model: torch.nn.Module, x: torch.Tensor, data: Data) -> float:
    optimizer = torch.optim.Adam(model.to(x.device).parameters())

    def epoch() -> None:
        optimizer.zero_grad()
        out = model(x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

    return 1e3 * harness.median_seconds(epoch, x.device, repeats=11)


def measure(name: str, data: Data) -> list[float]:
    sizes = (data.num_features, int(data.y.max()) + 1)
    dropouts = {"dropout": 0.6, "input_dropout": 0.6, "feature_dropout": 0.6}
    heads = 8 if name == "PubMed" else 1
    ours = partial(MERGCN, sizes[0], 64, 2, sizes[1], output_heads=heads, **dropouts)
    return [
        epoch_ms(gat(*sizes), data.x, data),
        epoch_ms(ours(), data.x.to_sparse_csr(), data),
        epoch_ms(ours(), data.x, data),
    ]


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    results, rows = harness.Results("mergcn-epoch", options), []
    for name in PLANETOID:
        data = NormalizeFeatures()(harness.load(name, options.root)[0]).to(options.device)
        theirs, *ours = results.get([name, torch.get_num_threads()], measure, name, data)
        rows.append([name, f"{theirs:.0f}", *(f"{ms:.1f} ({theirs / ms:.1f}x)" for ms in ours)])
    harness.print_table(
        ["Epoch (ms)", "PyG's example", "MERGCN, sparse x", "MERGCN, dense x"], rows
    )


if __name__ == "__main__":
    main()
