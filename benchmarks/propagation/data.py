"""The graphs and point clouds on which labels are propagated."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import graphlearning
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.transforms import LargestConnectedComponents
from torch_geometric.utils import (
    from_scipy_sparse_matrix,
    grid,
    remove_self_loops,
    to_scipy_sparse_matrix,
    to_torch_csr_tensor,
    to_undirected,
)

from benchmarks.harness import load
from pyg_mer import knn_affinity
from pyg_mer.graph import knn

POINT_CLOUDS = ("USPS", "Newsgroups", "Wikipedia", "digits")
HOMOPHILOUS = ("Cora", "CiteSeer", "PubMed", "Wiki", "DBLP", "Computers", "BlogCatalog")
HETEROPHILOUS = ("Actor", "minesweeper")
NEWSGROUP_SIZES = (988, 500, 200, 50)
DISTORTED_WIDTH = 128


@dataclass
class Graph:
    """An undirected graph, in the form that each library takes."""

    y: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None

    @cached_property
    def matrix(self) -> scipy.sparse.csr_matrix:
        matrix = to_scipy_sparse_matrix(self.edge_index, self.edge_weight, len(self.y))
        return matrix.tocsr().astype(np.float64)

    @cached_property
    def normalised(self) -> Tensor:
        """`D^-1/2 A D^-1/2`. PyG's `LabelPropagation` does not normalise weights itself."""
        edges = gcn_norm(self.edge_index, self.edge_weight, len(self.y), add_self_loops=False)
        return to_torch_csr_tensor(*edges, size=len(self.y))


@cache
def read_points(name: str, root: Path) -> tuple[Any, np.ndarray, str]:
    """The features, the classes and the metric."""
    if name == "digits":
        return *datasets.load_digits(return_X_y=True), "euclidean"
    if name == "breast cancer":
        x, y = datasets.load_breast_cancer(return_X_y=True)
        return scale(x), y, "euclidean"
    if name.startswith("circles 1:"):
        sizes = (1000, 1000 // int(name.removeprefix("circles 1:")))
        return *datasets.make_circles(sizes, noise=0.1, factor=0.4, random_state=0), "euclidean"
    if name == "moons":
        return *datasets.make_moons(5000, noise=0.1, random_state=0), "euclidean"
    if name.endswith(" words"):
        data = load(name.removesuffix(" words"), root)[0]
        return TfidfTransformer().fit_transform(data.x), data.y.numpy(), "cosine"
    if name == "Newsgroups":
        file, generator = np.load(root / "newsgroups_rec.npz"), np.random.default_rng(0)
        groups = (np.flatnonzero(file["y"] == group) for group in range(4))
        kept = np.concatenate(
            [
                generator.choice(group, size, replace=False)
                for group, size in zip(groups, NEWSGROUP_SIZES, strict=True)
            ]
        )
        return TfidfTransformer().fit_transform(file["x"][kept]), file["y"][kept], "cosine"
    file = np.load(root / f"{name.lower()}.npz")
    return file["x"], file["y"], "euclidean"


@cache
def read_graph(name: str, root: Path, device: torch.device, **weights: Any) -> Graph:
    """A point cloud's kNN graph, or the largest component of a graph, as Poisson learning needs."""
    if name.startswith("mesh 1:"):  # A square grid, with the smaller class along one side.
        y = torch.arange(100**2) % 100 < 100 // (1 + int(name.removeprefix("mesh 1:")))
        return Graph(y.long().to(device), remove_self_loops(grid(100, 100)[0])[0].to(device), None)
    if name in HOMOPHILOUS + HETEROPHILOUS:
        data = load(name, root)[0]
        edge_index = remove_self_loops(to_undirected(data.edge_index))[0]
        data = Data(y=data.y, edge_index=edge_index, num_nodes=data.num_nodes)
        data = LargestConnectedComponents()(data).to(device)
        return Graph(data.y, data.edge_index, None)
    x, y, metric = read_points(name, root)
    edge_index, edge_weight = neighbor_graph(x, metric, **weights)
    return Graph(torch.tensor(y).to(device), edge_index.to(device), edge_weight.float().to(device))


def distorted_digits(size: int, root: Path) -> tuple[Tensor, Tensor]:
    """Each is shifted, stretched and sheared at random, and reduced to principal components."""
    x, y, _ = read_points("USPS", root)
    generator, source = torch.Generator().manual_seed(0), torch.arange(size) % len(y)
    images = torch.tensor(x).float().view(-1, 1, 16, 16)[source]
    maps = torch.eye(2, 3) + 0.1 * torch.randn(size, 2, 3, generator=generator)
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    pixels = F.grid_sample(images, grid, align_corners=False).flatten(1)
    basis = torch.linalg.eigh(pixels.T.cov()).eigenvectors[:, -DISTORTED_WIDTH:]
    return pixels @ basis, torch.tensor(y)[source].long()


def neighbor_graph(
    x: Any,
    metric: str,
    k: int = knn.DEFAULT_K,
    bandwidth: Any = "auto",
    sharpness: float = knn.SHARPNESS,
) -> tuple[Tensor, Tensor]:
    if bandwidth == "graphlearning":
        distance, neighbor = NearestNeighbors(metric=metric).fit(x).kneighbors(x, k + 1)
        distance = distance**0.5 if metric == "cosine" else distance
        matrix = graphlearning.weightmatrix.knn(None, k, knn_data=(neighbor, distance))
        return from_scipy_sparse_matrix(matrix)
    features = (
        torch.tensor(x.toarray()).to_sparse() if scipy.sparse.issparse(x) else torch.tensor(x)
    )
    with patch.object(knn, "SHARPNESS", sharpness):
        return knn_affinity(features, k, metric=metric, bandwidth=bandwidth)
