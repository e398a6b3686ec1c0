"""Neighbour-sampled training beside full-batch training, on Amazon Computers."""

import copy

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.transforms import RandomNodeSplit

from benchmarks import harness
from benchmarks.mergcn.tasks import accuracy
from pyg_mer import MERGCN, SamplingCorrection, SERWTransform

WAYS = [
    "full batch",
    "sampled, corrected, all labels a step",
    "sampled, corrected",
    "sampled, weights derived on each sample",
]
STEPS, VALIDATE_EVERY, FAN_OUT = 300, 20, [30, 15]


def measure(graph: Data, way: str, seed: int, device: torch.device) -> float:
    """The test accuracy at the step with the best validation accuracy."""
    torch.manual_seed(seed)
    data, derived = RandomNodeSplit(num_val=0.1, num_test=0.8)(graph), "derived" in way
    data = data if derived else SERWTransform(heads=8)(data)
    full = copy.copy(data).to(device)
    model = MERGCN(data.num_features, 64, 2, int(data.y.max()) + 1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    batches = [full]
    if way != "full batch":
        batches = NeighborLoader(
            data,
            FAN_OUT,
            data.train_mask,
            batch_size=data.num_nodes if "all labels" in way else 256,
            shuffle=True,
            transform=None if derived else SamplingCorrection(data),
        )
    scores = []
    stream = (batch.to(device) for _ in range(STEPS) for batch in batches)
    for step, batch in zip(range(1, STEPS + 1), stream, strict=False):
        nodes = slice(batch.batch_size) if "n_id" in batch else batch.train_mask
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index, edge_serw=batch.get("edge_serw"))
        F.cross_entropy(out[nodes], batch.y[nodes]).backward()
        optimizer.step()
        schedule.step()
        if step % VALIDATE_EVERY == 0:
            with torch.no_grad():
                out = model(full.x, full.edge_index, edge_serw=full.get("edge_serw"))
            scores.append([accuracy(out[m], full.y[m]) for m in (full.val_mask, full.test_mask)])
    return max(scores, key=lambda pair: pair[0])[1]


def main() -> None:
    options = harness.argument_parser(__doc__, seeds=3).parse_args()
    graph = harness.load("Computers", options.root)[0]
    results, rows = harness.Results("mergcn-sampling", options), []
    for way in WAYS:
        scores = [
            results.get([way, STEPS, FAN_OUT, seed], measure, graph, way, seed, options.device)
            for seed in range(options.seeds)
        ]
        rows.append([way, harness.mean_and_deviation(scores), len(scores)])
    print(
        "`MERGCN` on Amazon Computers with 10% of its labels, for 300 steps. Sampling draws 30 and "
        "then 15 neighbours, in batches of 256 labelled nodes unless a step has all of them. "
        "Scores are the mean ± standard deviation over seeds.\n"
    )
    harness.print_table(["Training", "Test accuracy", "Seeds"], rows)


if __name__ == "__main__":
    main()
