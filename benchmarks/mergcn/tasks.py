"""Each data set as lists of weighted graphs to train, validate and test on."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import PPI
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import k_hop_subgraph, mask_to_index

from benchmarks import harness
from benchmarks.mergcn.settings import Settings

PLANETOID = ["Cora", "CiteSeer", "PubMed"]
Weigh = Callable[[Data], Data]


def accuracy(logits: Tensor, y: Tensor) -> float:
    return 100 * (logits.argmax(1) == y).float().mean().item()


def micro_f1(logits: Tensor, y: Tensor) -> float:
    return 200 * ((logits > 0) * y).sum().item() / ((logits > 0).sum() + y.sum()).item()


def roc_auc(logits: Tensor, y: Tensor) -> float:
    return 100 * float(roc_auc_score(y.cpu(), logits.diff()[:, 0].cpu()))


@dataclass
class Task:
    """A graph's `y` belongs to its `nodes` if it has them, or to its graphs if it is a batch."""

    train: list[Data]
    validation: list[Data]
    test: list[Data]
    num_classes: int
    score: Callable[[Tensor, Tensor], float] = accuracy
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy


@cache
def _graphs(name: str, root: Path) -> list[list[Data]]:
    if name == "PPI":
        return [list(PPI(root / "PPI", split)) for split in ("train", "val", "test")]
    graphs = list(harness.load(name, root))
    return [[NormalizeFeatures()(graphs[0])] if name in PLANETOID else graphs]


def _random_split(count: int, shares: tuple[float, float], seed: int) -> tuple[Tensor, ...]:
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return order.tensor_split([int(shares[0] * count), int(sum(shares) * count)])


def node_split(
    data: Data, seed: int, shares: tuple[float, float] = (0.1, 0.1)
) -> tuple[Tensor, ...]:
    if "train_mask" not in data:
        return _random_split(data.num_nodes, shares, seed)
    masks = [data[f"{part}_mask"].view(data.num_nodes, -1) for part in ("train", "val", "test")]
    return tuple(mask_to_index(mask[:, seed % mask.size(1)]) for mask in masks)


def _around(data: Data, nodes: Tensor, reach: int | None) -> Data:
    """The graph, or just what lies within `reach` of `nodes`, which gives the same outputs."""
    out = copy.copy(data)
    out.y, out.nodes = data.y[nodes], nodes
    if reach is not None:
        kept, out.edge_index, out.nodes, edges = k_hop_subgraph(
            nodes, reach, data.edge_index, True, data.num_nodes, directed=True
        )
        out.x, out.edge_values, out.num_nodes = data.x[kept], data.edge_values[edges], len(kept)
    return out


def load_task(
    name: str, root: Path, weigh: Weigh, settings: Settings, seed: int, *, shortcut: bool = True
) -> Task:
    """With `shortcut`, nodes that cannot affect a loss are left out."""
    splits = _graphs(name, root)
    if name == "PPI":
        parts = [[weigh(data) for data in split] for split in splits]
        return Task(*parts, 121, micro_f1, F.binary_cross_entropy_with_logits)
    graphs = splits[0]
    num_classes = max(int(data.y.max()) for data in graphs) + 1
    if len(graphs) > 1:

        def collate(ids: Tensor) -> Data:
            batch = Batch.from_data_list([graphs[index] for index in ids])
            return weigh(batch).update({"batch": batch.batch})

        split = _random_split(len(graphs), (0.6, 0.2), seed)
        return Task(*([collate(ids) for ids in part.split(128)] for part in split), num_classes)

    # Norms, the consistency loss and layers that derive their own weights need the whole graph.
    local = shortcut and not (settings.norm or settings.consistency or settings.linear_head)
    reach = (settings.num_layers - 1) * settings.hops + settings.output_hops if local else None
    data = weigh(graphs[0])
    split = node_split(graphs[0], seed, (settings.train_share, settings.validation_share))
    parts = [[_around(data, nodes, reach)] for nodes in split]
    if name in PLANETOID:
        for (part,) in parts:
            part.x = part.x.to_sparse_csr()
    return Task(*parts, num_classes, roc_auc if name in ("minesweeper", "Tolokers") else accuracy)
