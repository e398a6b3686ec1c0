"""Awkward graphs, and every format that a graph can be given in."""

import torch
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce

KINDS = ["undirected", "directed", "duplicated", "disconnected", "loops", "edgeless"]
FORMATS = ["int32", "EdgeIndex", "coo", "csr", "csc", *(["SparseTensor"] * WITH_TORCH_SPARSE)]


def random_graph(kind, num_nodes=12, num_edges=30, seed=0, device="cpu"):
    """Returns `edge_index` in random order, and float64 weights."""
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randperm(num_nodes**2, generator=generator)[:num_edges]
    index = torch.stack([pairs // num_nodes, pairs % num_nodes])
    if kind == "loops":
        index = torch.cat([index, torch.tensor([[0, 0, 3], [0, 0, 3]])], dim=1)
    else:
        index = index[:, index[0] != index[1]]
    if kind == "duplicated":
        index = torch.cat([index, index[:, :8], index[:, :3], index[:, 5:12].flip(0)], dim=1)
    if kind == "disconnected":
        index = index[:, (index[0] % 2 == index[1] % 2) & (index < num_nodes - 2).all(0)]
    if kind == "edgeless":
        index = index[:, :0]
    weight = torch.rand(index.size(1), generator=generator, dtype=torch.float64) + 0.1
    if kind in ("undirected", "disconnected"):
        index, weight = torch.cat([index, index.flip(0)], dim=1), weight.repeat(2)
    return index.to(device), weight.to(device)


def dense_adjacency(edge_index, weight, num_nodes):
    """`A[..., target, source]` in float64 on the CPU. `weight` is None, `[E]` or `[E, heads]`."""
    if weight is None:
        weight = torch.ones(edge_index.size(1))
    source, target = edge_index.cpu().long()
    matrix = torch.zeros(num_nodes, num_nodes, *weight.shape[1:], dtype=torch.float64)
    matrix = matrix.index_put((target, source), weight.cpu().double(), accumulate=True)
    return matrix.movedim((0, 1), (-2, -1))


def in_format(name, edge_index, weight, num_nodes):
    """Returns the `edge_index` and `edge_weight` arguments for the named format."""
    size = (num_nodes, num_nodes)
    if name == "int32":
        return edge_index.int(), weight
    if name == "EdgeIndex":
        return EdgeIndex(edge_index, sparse_size=size), weight
    if name == "SparseTensor":
        return SparseTensor.from_edge_index(edge_index.flip(0), weight, size), None
    if weight is None:
        weight = torch.ones(edge_index.size(1), device=edge_index.device)
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), weight, size + weight.shape[1:])
    if name == "coo":
        return matrix, None
    return matrix.coalesce().to_sparse(layout=getattr(torch, f"sparse_{name}")), None


def as_stored(name, edge_index, weight):
    """The edges that a format holds: torch's sparse matrices merge parallel ones."""
    if name not in ("coo", "csr", "csc"):
        return edge_index, weight
    weight = torch.ones_like(edge_index[0], dtype=torch.float32) if weight is None else weight
    return coalesce(edge_index, weight)
