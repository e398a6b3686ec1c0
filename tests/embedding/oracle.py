"""Dense float64 references, written from the formulas and sharing no code with the package."""

import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from tests.graphs import dense_adjacency


def undirected(edge_index, weight, num_nodes):
    a = dense_adjacency(edge_index, weight, num_nodes)
    return torch.maximum(a, a.T).fill_diagonal_(0)


def in_mean_units(a, fitted=None):
    fitted = a if fitted is None else fitted
    return a / fitted[fitted > 0].mean() if fitted.any() else a


def similarity(a):
    """`M = sym(P + P^2)`."""
    p = normalize(a, p=1)
    return (p + p @ p + (p + p @ p).T) / 2


def prepared(x, idf):
    x = x.cpu().double()
    return normalize(x * (1 + len(x) / (x != 0).sum(0).clamp(min=1).double()).log() if idf else x)


def _levels(x):
    """The least-squares fit `log x_ij = row_i + level_j + residual_ij`, as levels and residuals."""
    row, col = x.nonzero().T
    design = torch.cat([torch.eye(len(x))[row], torch.eye(x.size(1))[col]], 1).double()
    logs = x[row, col].abs().log()
    levels = torch.linalg.lstsq(design, logs[:, None], driver="gelsd").solution[:, 0]
    return levels[len(x) :], torch.zeros_like(x).index_put((row, col), logs - design @ levels)


def automatic_words(x):
    """For words without wild entries."""
    x = x.cpu().double()
    residual = _levels(x)[1]
    spread = (residual.square().sum(0) / (x != 0).sum(0)).sqrt().clamp(max=1)
    return prepared(x.sign() * (residual / 2 + spread).exp(), idf=True)


def total_of_words(x):
    """As a column, in the standard deviations of a measurement. It is 0 without words."""
    x = x.cpu().double()
    x = x.abs() / _levels(x)[0].exp()
    totals = x.sum(1, keepdim=True) / x[x > 0].log().mean().exp()
    logs = totals.log().where(totals > 0, torch.nan)
    counts = (x != 0).sum(1, keepdim=True).double().log().where(totals > 0, torch.nan)
    means = (logs - counts).clamp(-3, 3)
    logs, counts, means = (each - each.nanmean() for each in (logs, counts, means))
    surplus = means - counts * (means * counts).nansum() / counts.square().nansum()
    return (logs.asinh() + 3 * surplus.asinh()).nan_to_num() / 2


def standardised(x, fitted=slice(None)):
    """Compressed about the median, and then standardised. NaN stays."""
    x = x.cpu().double()
    x = x - x[fitted].nanquantile(0.5, 0, interpolation="lower")
    sizes = x[fitted].abs()
    sizes = sizes.where(sizes > 0, torch.nan)
    near, reach = (sizes.nanquantile(share, 0, interpolation="lower") for share in (0.25, 0.8))
    scale = reach.where(reach <= 10 * near, near.maximum(100 * near**2 / reach))
    x = (x.clamp(-100 * reach, 100 * reach) / scale).clamp(-1e6, 1e6).asinh()
    x = x - x[fitted].nanmean(0)
    return x / x[fitted].square().nanmean(0).sqrt()


def filled(x, a):
    """Ten rounds of the neighbours' mean, from 0."""
    values = x.nan_to_num()
    for _ in range(10):
        values = (normalize(a, p=1) @ values).where(x.isnan(), x)
    return values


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


def low_rank_embedding(f, a, rank, *, weighted, hops=12):
    own = components(f - f.mean(0), rank)
    if weighted:
        g = own.square().sum(0)
        root = g.rsqrt().diag()
        c = root @ own.T @ similarity(a) @ own @ root
        weight = 2 * g.median() * torch.linalg.svdvals(c)[0]
        s, u = torch.linalg.eigh(c - weight / 2 * root @ root)
        if s[-1] > 0:
            z = root @ (u * s.relu() @ u.T) @ root
            fade = (s[-1] / torch.linalg.svdvals(c)[0] / 0.4).clamp(max=1) ** 2
            own = own @ (0.25 * torch.eye(rank) + fade * z @ g.diag() / s[-1])
    looped = in_mean_units(a) + torch.eye(len(a))
    gcn = looped / torch.outer(looped.sum(1), looped.sum(1)).sqrt()
    smoothed = normalize(sum(gcn.matrix_power(k) for k in range(1, hops + 1)), p=1) @ own
    halves = [half / half.norm(dim=1).mean() for half in (own, smoothed)]
    return torch.cat(
        [half / (half.norm(dim=1, keepdim=True) / 2).clamp(min=1) for half in halves], 1
    )


def thesis_embedding(f, a, rank):
    smoothed = normalize(in_mean_units(a) + torch.eye(len(a)), p=1).matrix_power(3) @ f
    return torch.cat([normalize(components(part, rank)) for part in (f, smoothed)], 1)


def nonlinear_kernel(f, a, count, fitted):
    """The inner products of the non-linear features, after a fit on the first nodes with seed 0."""
    f, a = f - f[:fitted].mean(0), in_mean_units(a, a[:fitted, :fitted])
    axes = torch.linalg.svd(f[:fitted], full_matrices=False).Vh.T
    x = f @ (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())
    p, d = normalize(a, p=1), a.sum(1, keepdim=True)
    blocks = [b - b[:fitted].mean(0) for b in (x, d**0.5 * p @ x, d**0.5 * p @ p @ x, d.log1p())]
    sizes = [b[:fitted].square().sum(1).mean().sqrt() for b in blocks[:3]]
    profiles = normalize(torch.cat([*map(torch.div, blocks, sizes), 0.35 * blocks[3]], 1))
    generator = torch.Generator().manual_seed(0)
    marks = normalize(torch.randn(count, profiles.size(1), generator=generator, dtype=f.dtype))
    for _ in range(3):
        assigned = (100 * profiles[:fitted] @ marks.T).softmax(1)
        marks = normalize(assigned.T @ profiles[:fitted] + 1e-3 * marks)
    among, towards = ((2 * (rows @ marks.T - 1)).exp() for rows in (marks, profiles))
    towards = towards - assigned.mean(0) @ among
    return towards @ (among + 1e-4 * torch.eye(count, dtype=f.dtype)).inverse() @ towards.T


def link_embedding(a, width, fitted, hops=12):
    """After a fit on the first nodes with seed 0, which starts three rounds of the power method."""
    seen = a[:fitted, :fitted]
    chance = (seen.sum(1) / seen.sum()).nan_to_num()

    def links(graph):
        lift = normalize(graph, p=1)[:, :fitted] / chance
        return lift.nan_to_num(0, 0).log1p()

    basis, size = torch.eye(fitted, dtype=a.dtype), round(1.25 * width)
    if size < fitted:
        start = torch.randn(fitted, size, generator=torch.Generator().manual_seed(0))
        basis = torch.linalg.qr(links(seen).matrix_power(6) @ start.double()).Q

    def smoothed(graph):
        walks = sum(normalize(graph, p=1).matrix_power(k) for k in range(1, hops + 1))
        return walks @ normalize(links(graph) @ basis, eps=1e-4)

    mean = smoothed(seen).mean(0)
    _, s, vh = torch.linalg.svd(normalize(smoothed(seen) - mean), full_matrices=False)
    rank = min(width, int((s > 3e-6 * s[0]).sum()))
    return normalize((smoothed(a) - mean) @ vh[:rank].T / s[:rank].sqrt())


def assert_same_geometry(actual, expected, **tolerance):
    """Equal but for a rotation."""
    assert_close((actual @ actual.T).cpu(), (expected @ expected.T).cpu(), **tolerance)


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
