"""Runs the package's own methods on the Planetoid and PPI loaders, for their times and scores."""

import argparse
import itertools
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import PPI, Planetoid

from benchmarks import harness
from benchmarks.gpu import log
from benchmarks.graphs import random_graph
from benchmarks.mergcn.tasks import PLANETOID, accuracy, micro_f1
from pyg_mer import MERGCN, ImbalancedLabelPropagation, LowRankEmbedding, use_kernel

EPOCHS = 100


def load(name: str, root: Path) -> Data | None:
    """One graph with a training and a test mask, or None where a loader would have to download."""
    if name == "toy":
        y, known = torch.arange(12) % 3, torch.arange(12) < 6
        masks = {"train_mask": known, "test_mask": ~known}
        return Data(F.one_hot(y, 8).float(), random_graph(12, 30), y=y, **masks)
    if not (root / ("PPI" if name == "PPI" else f"Planetoid/{name}") / "raw").is_dir():
        return None
    if name != "PPI":
        return Planetoid(root / "Planetoid", name)[0]
    train, test = (list(PPI(root / "PPI", split)) for split in ("train", "test"))
    both = Batch.from_data_list(train + test)
    known = both.batch < len(train)
    return Data(both.x, both.edge_index, y=both.y, train_mask=known, test_mask=~known)


def score(logits: torch.Tensor, data: Data) -> float:
    return (accuracy if data.y.dim() == 1 else micro_f1)(
        logits[data.test_mask], data.y[data.test_mask]
    )


def train_mergcn(data: Data, epochs: int) -> dict[str, float]:
    """The whole graph at each step, without any tuning."""
    torch.manual_seed(0)
    tags, known = data.y.dim() > 1, data.train_mask.nonzero()[:, 0]
    classes = data.y.size(1) if tags else int(data.y.max()) + 1
    model = MERGCN(
        data.num_features, 256 if tags else 64, 2, classes, dropout=0.5 * (not tags), residual=tags
    )
    optimizer = torch.optim.Adam(
        model.to(known.device).parameters(), 0.01, weight_decay=5e-4 * (not tags)
    )
    loss = F.binary_cross_entropy_with_logits if tags else F.cross_entropy
    for _ in range(epochs):
        optimizer.zero_grad()
        loss(model(data.x, data.edge_index)[known], data.y[known]).backward()
        optimizer.step()
    with torch.no_grad():
        return {"score": score(model.eval()(data.x, data.edge_index), data)}


def embed(data: Data, _: int) -> dict[str, float]:
    out = LowRankEmbedding(min(128, data.num_nodes // 4)).fit_transform(data)
    if not out.isfinite().all():
        raise AssertionError("The embedding is not finite.")
    return {}


def propagate(data: Data, _: int) -> dict[str, float]:
    return {
        "score": score(ImbalancedLabelPropagation()(data.y, data.edge_index, data.train_mask), data)
    }


METHODS = {"MERGCN": train_mergcn, "LowRankEmbedding": embed, "Label propagation": propagate}


def measure(method: str, data: Data, kernel: str, options: argparse.Namespace) -> dict[str, float]:
    found, run = {}, partial(METHODS[method], data)
    with use_kernel(kernel):
        if not options.toy:
            run(1)  # It compiles.
        seconds = harness.seconds(
            lambda: found.update(run(1 if options.toy else EPOCHS)), options.device
        )
    return {"s": seconds, **found}


def main() -> None:
    options = log.read_options(__doc__)
    for name in ["toy"] * options.toy + ["PPI", *PLANETOID]:
        if (data := load(name, options.root)) is None:
            log.write(options, "absent", name=name)
            continue
        for kernel, method in itertools.product(options.ways, METHODS):
            if data.y.dim() == 1 or method != "Label propagation":  # PPI's test graphs are apart.
                work = partial(measure, method, data.to(options.device), kernel, options)
                log.record(options, "methods", work, name=method, size=name, way=kernel)


if __name__ == "__main__":
    main()
