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


def with_offsets(logits, target, firmness, offsets, steps):
    for _ in range(steps):
        mean = (logits + offsets).softmax(1).mean(0)
        offsets = firmness / (1 + firmness) * (offsets + (target / mean).log())
    return offsets


def shares(counts):
    """The target, its firmness and the unevenness of the counts, as the guide states them."""
    total, C = counts.sum(), len(counts)
    unevenness = total * (counts / total - 1 / C).square().sum() / (1 - 1 / C)
    frequency = (counts - 0.5) / (total - C / 2)
    target = torch.lerp(frequency, torch.full_like(counts, 1 / C), min(1, 0.5 / unevenness))
    return target, (total / C * unevenness).sqrt() * min(1, 4 * unevenness), unevenness


def support(A):
    links = (A > 0).sum(1, keepdim=True).clamp(min=1).double()
    component = torch.from_numpy(connected_components(A.numpy())[1])
    same = (component[:, None] == component).double()
    return (links / (same @ links) * same.sum(1, keepdim=True)).sqrt()


def steady_default(A, Y):
    """The default's probabilities and its trust in the mass, for a connected graph."""
    d, counts, known = A.sum(1, keepdim=True), Y.sum(0), Y.any(1, keepdim=True)
    lift = 0.01 * torch.linalg.solve(1.01 * d.flatten().diag() - A, Y) * d.sum() / counts
    contrast = lift - lift.mean(1, keepdim=True)
    size = contrast.square().mean(1, keepdim=True).sqrt()
    direction = contrast / size.hypot(size.sqrt().mean() ** 2 / 2)
    lift = (1 + (lift - 1) * support(A)).clamp(min=0)
    mass = ((lift + 0.5) * counts**0.8).log()
    target, firmness, unevenness = shares(counts)
    offsets = with_offsets(3 * direction, target, firmness, 0, 8)
    first, by_mass = 3 * direction + offsets, (32 * mass).softmax(1)

    def cut(beliefs):
        beliefs = Y.where(known, beliefs)
        return 1 - (beliefs * (A @ beliefs) / d).sum(1).mean()

    sizes = (by_mass * ~known).sum(0).clamp(min=1e-3)
    deviance = (counts * (counts / counts.sum() / sizes * sizes.sum()).log()).sum()
    doubts = (
        cut(by_mass) / min(0.045, cut((2 * first).softmax(1))),
        deviance / 2.5,
        1.8 / unevenness,
    )
    trust = 1 / (1 + sum(doubt**8 for doubt in doubts))
    beliefs, target = first.softmax(1).lerp(by_mass, trust), target.lerp(by_mass.mean(0), trust)
    offsets = offsets * (1 - trust)
    for _ in range(2):
        for _ in range(4):
            beliefs = A @ Y.where(known, beliefs) / d
        logits = torch.lerp(direction + 4 * (lift + 0.5).log(), 4 * mass, trust) + 6 * beliefs
        offsets = with_offsets(1.5 * logits, target, firmness, 1.5 * offsets, 4) / 1.5
        beliefs = (logits + offsets).softmax(1)
    return Y.where(known, (0.6 * (logits + offsets)).softmax(1)), trust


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
