"""Dense float64 formulas, written independently of the package, and graphs to try them on."""

import torch
from scipy.sparse.csgraph import connected_components

from tests.graphs import dense_adjacency, random_graph

EXACT = {"tol": 1e-12}


def assert_close(actual, expected, atol=1e-9):
    torch.testing.assert_close(actual.cpu().double(), expected.cpu().double(), atol=atol, rtol=atol)


def affinity(edge_index, weight, num_nodes):
    matrix = dense_adjacency(edge_index, weight, num_nodes).fill_diagonal_(0)
    return torch.maximum(matrix, matrix.T)


def indicator(y, num_classes=None):
    return (y.cpu()[:, None] == torch.arange(num_classes or int(y.max()) + 1)).double()


def equation_3_8(A, Y, gamma):
    d = A.sum(1)
    G = (d / d.sum()).expand(len(d), -1)
    return gamma * torch.linalg.solve(d.diag() - A + gamma * d.diag() @ G, Y)


def algorithm_2(A, Y, gamma, steps=2000):
    d = A.sum(1, keepdim=True)
    step, F = A / d - gamma * (d / d.sum()).T, Y / d
    for _ in range(steps):
        F = step @ F + gamma * Y / d
    return F


def terms(A, Y, decay):
    """`Z`, `b` and each node's label counts, one component at a time."""
    Z, b, counts = torch.zeros(3, *Y.shape, dtype=torch.float64)
    component = torch.from_numpy(connected_components(A.numpy())[1])
    for part in component.unique():
        inside = component == part
        block = A[inside][:, inside]
        d = block.sum(1) if len(block) > 1 else torch.ones(1, dtype=torch.float64)
        counts[inside] = Y[inside].sum(0)
        b[inside] = Y[inside].sum(0) / d.sum()
        constrained = (1 + decay) * d.diag() - block + torch.outer(d, d)
        Z[inside] = torch.linalg.solve(constrained, Y[inside] - d[:, None] * b[inside])
    return Z, b, counts


def support(A):
    links = (A > 0).sum(1, keepdim=True).clamp(min=1).double()
    component = torch.from_numpy(connected_components(A.numpy())[1])
    same = (component[:, None] == component).double()
    return (links / (same @ links) * same.sum(1, keepdim=True)).sqrt()


def communities(sizes=(90, 50, 40), links=4, stray=0.15, signal=1.0):
    """Classes, edges of which a share `stray` ignores them, and noisy features."""
    y = torch.repeat_interleave(torch.tensor(sizes))
    chance = (y[:, None] == y).float().div(torch.tensor(sizes)[y]) * (1 - stray) + stray / len(y)
    index = torch.stack(
        [torch.arange(len(y)).repeat_interleave(links), chance.multinomial(links).flatten()]
    )
    return y, index, signal * torch.eye(len(sizes), 12)[y] + 0.5 * torch.randn(len(y), 12)


def connected_graph(num_nodes=12, num_edges=30, device="cpu"):
    index, weight = random_graph("directed", num_nodes, num_edges)
    index = torch.cat([index, path(num_nodes)], dim=1)
    return index.to(device), torch.cat([weight, weight.new_ones(num_nodes - 1)]).to(device)


def path(num_nodes):
    return torch.stack([torch.arange(num_nodes - 1), torch.arange(1, num_nodes)])


def some_labels(device="cpu"):
    """Unequal label counts for 12 nodes. The disconnected graph has class 2 on even nodes only."""
    return torch.tensor([0, 0, 1, 1, 2, 0, 0, -1, -1, -1, -1, -1], device=device)


def circles(sizes=(600, 30), noise=0.06, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.repeat_interleave(torch.tensor(sizes))
    angle = 2 * torch.pi * torch.rand(len(y), generator=generator)
    x = torch.stack([angle.cos(), angle.sin()], 1) * torch.tensor([1.0, 0.4])[y, None]
    return x + noise * torch.randn(x.shape, generator=generator), y
