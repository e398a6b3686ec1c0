"""Dense float64 references, written from the formulas and sharing no code with the package."""

import torch
from torch.nn.functional import normalize

from tests.graphs import dense_adjacency


def undirected(edge_index, weight, num_nodes):
    a = dense_adjacency(edge_index, weight, num_nodes)
    return torch.maximum(a, a.T).fill_diagonal_(0)


def similarity(a):
    """`M = sym(P + P^2)`."""
    p = normalize(a, p=1)
    return (p + p @ p + (p + p @ p).T) / 2


def prepared(x, idf):
    x = x.cpu().double()
    return normalize(x * (1 + len(x) / (x != 0).sum(0).clamp(min=1).double()).log() if idf else x)


def components(f, rank):
    """`U S` of the leading singular vectors."""
    u, s, _ = torch.linalg.svd(f, full_matrices=False)
    return (u * s)[:, :rank]


def objective(m, x, z, weight, penalty):
    size = z.square().sum() if penalty == "frobenius" else torch.linalg.svdvals(z).sum()
    return float((m - x @ z @ x.T).square().sum() + weight * size)


def proximal_gradient(m, x, weight, penalty, steps=1500):
    """Minimises the objective over `Z` by accelerated steps on the full n x n residual."""
    step = 0.5 / torch.linalg.svdvals(x)[0] ** 4
    z = ahead = x.new_zeros(x.size(1), x.size(1))
    for k in range(steps):
        moved = ahead + 2 * step * x.T @ (m - x @ ahead @ x.T) @ x
        if penalty == "frobenius":
            new = moved / (1 + 2 * step * weight)
        elif penalty == "nuclear":
            u, s, vh = torch.linalg.svd(moved)
            new = u * (s - step * weight).relu() @ vh
        else:
            s, u = torch.linalg.eigh((moved + moved.T) / 2)
            new = u * (s - step * weight).relu() @ u.T
        z, ahead = new, new + k / (k + 3) * (new - z)
    return z


def low_rank_embedding(x, a, rank, *, idf, weighted, hops=12):
    f = prepared(x, idf)
    own = components(f - f.mean(0), rank)
    if weighted:
        g = own.square().sum(0)
        root = g.rsqrt().diag()
        c = root @ own.T @ similarity(a) @ own @ root
        weight = 2 * g.median() * torch.linalg.svdvals(c)[0]
        s, u = torch.linalg.eigh(c - weight / 2 * root @ root)
        if s[-1] > 0:
            z = root @ (u * s.relu() @ u.T) @ root
            own = own @ (0.25 * torch.eye(rank) + z @ g.diag() / s[-1])
    looped = a + torch.eye(len(a))
    gcn = looped / torch.outer(looped.sum(1), looped.sum(1)).sqrt()
    smoothed = normalize(sum(gcn.matrix_power(k) for k in range(1, hops + 1)), p=1) @ own
    halves = [half / half.norm(dim=1).mean() for half in (own, smoothed)]
    return torch.cat(
        [half / (half.norm(dim=1, keepdim=True) / 2).clamp(min=1) for half in halves], 1
    )


def thesis_embedding(x, a, rank, *, idf):
    f = prepared(x, idf)
    smoothed = normalize(a + torch.eye(len(a)), p=1).matrix_power(3) @ f
    return torch.cat([normalize(components(part, rank)) for part in (f, smoothed)], 1)


def mean_label(labels, weights):
    """The flat mean over `labels[v]`, a list of (amount, vector), for nodes of these weights."""
    terms = [(w * amount, vector) for v, w in weights.items() for amount, vector in labels[v]]
    if not terms:
        return None
    return sum(amount * vector for amount, vector in terms) / sum(abs(a) for a, _ in terms)


def neighbors(a, v):
    return {u: float(a[v, u]) for u in range(len(a)) if a[v, u] > 0}


def margin_loss(labels, a, pairs, margin):
    """The mean loss of one label type over pairs of a node and its negative sample."""
    total = 0
    for v, u in pairs:
        r = mean_label(labels, neighbors(a, v))
        near, far = ((r - mean_label(labels, {node: 1})).norm() for node in (v, u))
        total = total + (margin + near - far).relu()
    return total / max(len(pairs), 1)
