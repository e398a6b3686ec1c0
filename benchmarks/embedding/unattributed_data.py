"""Graphs without attributes. `y` holds a row of tags for each node."""

from functools import cache
from pathlib import Path

import numpy as np
import scipy.io
import torch
from torch.nn.functional import one_hot
from torch_geometric.data import Data

from benchmarks import harness


def _matlab(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = scipy.io.loadmat(path)
    return np.stack(content["network"].nonzero()), content["group"].toarray()


def _communities(stem: Path) -> tuple[np.ndarray, np.ndarray]:
    edges = np.loadtxt(stem.with_suffix(".ungraph"), dtype=int).T
    lines = stem.with_suffix(".cmty").read_text().splitlines()
    tags = np.zeros((edges.max() + 1, len(lines)))
    for tag, line in enumerate(lines):
        tags[list(map(int, line.split())), tag] = 1
    return edges, tags


def _tables(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    edges, classes = (
        np.loadtxt(folder / f"{name}.csv", dtype=int, delimiter=",", skiprows=1).T
        for name in ("edges", "target")
    )
    return edges, np.eye(classes[1].max() + 1)[classes[1][classes[0].argsort()]]


GROUPS = {
    "Graphs that chose the defaults": (
        "BlogCatalog (tags)", "Wikipedia", "Cora", "PubMed", "Wiki", "Actor"
    ),
    "Held-out graphs": (
        "PPI (tags)", "LastFM", "CiteSeer", "Computers", "DBLP", "BlogCatalog", "minesweeper"
    ),
}  # fmt: skip
GRAPHS = [name for names in GROUPS.values() for name in names]
READERS = {
    "BlogCatalog (tags)": lambda folder: _matlab(folder / "blogcatalog.mat"),
    "PPI (tags)": lambda folder: _communities(folder / "PPI"),
    "Wikipedia": lambda folder: _communities(folder / "wikipedia"),
    "LastFM": lambda folder: _tables(folder / "lastfm"),
}


@cache
def load(name: str, root: Path, device: torch.device) -> Data:
    """One of `READERS` from `root/unattributed`, or an attributed graph with `x` removed."""
    if name in READERS:
        edge_index, y = map(torch.from_numpy, READERS[name](root / "unattributed"))
    else:
        data = harness.load(name, root)[0]
        edge_index, y = data.edge_index, one_hot(data.y)
    return Data(edge_index=edge_index.long(), y=y.float(), num_nodes=len(y)).to(device)
