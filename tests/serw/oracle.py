"""Dense float64 versions of chapter 4 of the thesis. Matrices are `[target, source]`."""

import torch

from tests.graphs import dense_adjacency

VARIANTS = ["unnorm", "sym", "rw", "mixed"]


def inverse(values):
    return torch.where(values > 0, 1 / values, 0)


def mean_weights(edge_index, weight, num_nodes):
    """Over the edges of positive weight at either end of each node, or 1."""
    weights = [1.0] * edge_index.size(1) if weight is None else weight.tolist()
    found = [[] for _ in range(num_nodes)]
    for ends, value in zip(edge_index.t().tolist(), weights, strict=True):
        for node in ends if value > 0 else ():
            found[node].append(value)
    return torch.tensor([sum(own) / len(own) if own else 1 for own in found], dtype=torch.float64)


def mixed_matrix(adjacency, head, stay):
    """The table of the guide."""
    kinds = ["sym", "unnorm", "unnorm", "hubless", "lazy", "rw", "sym", "lazy"]
    kind, length = kinds[head % 8], [0, 0, 3, 1, 0, 3, 2, 2][head % 8] + head // 8
    if kind == "hubless":
        step = adjacency + torch.diag((adjacency.sum(1) == 0) * stay)
        biased = adjacency / step.matrix_power(length).sum(1)
        return torch.diag(inverse(biased.sum(1))) @ biased
    if kind == "lazy":
        staying = torch.diag(0.75 * (adjacency.diagonal() > 0)).double()
        moving = torch.eye(len(adjacency)) - staying
        return staying + moving @ walk_matrix(adjacency, length, "unnorm", stay)
    return walk_matrix(adjacency, length, kind, stay)


def walk_matrix(adjacency, length, variant, stay=1.0):
    """`stay` is what a step weighs in an unnormalised walk that cannot go on."""
    if variant == "mixed":
        return mixed_matrix(adjacency, length, stay)
    stuck = adjacency.sum(1) == 0
    if variant == "unnorm":
        step = adjacency
    elif variant == "sym":
        root = torch.diag(inverse(torch.where(stuck, adjacency.sum(0), adjacency.sum(1))).sqrt())
        step, stay = root @ adjacency @ root, 1.0
    else:
        step, stay = adjacency @ torch.diag(inverse(adjacency.sum(0))), 1.0
    biased = step @ torch.diag((step + torch.diag(stuck * stay)).matrix_power(length).sum(1))
    if variant == "unnorm":
        return torch.diag(inverse(biased.sum(1))) @ biased
    larger = torch.maximum(biased, biased.T if variant == "sym" else step.T) * (adjacency > 0)
    root = torch.diag((larger.sum(1) + stuck) ** -0.5)
    return root @ larger @ root


def walk_matrices(edge_index, weight, num_nodes, heads, variant="rw", loops=True):
    adjacency = dense_adjacency(edge_index, weight, num_nodes)
    means = mean_weights(edge_index, weight, num_nodes)
    if loops:
        adjacency += torch.diag(means * (adjacency.diagonal() == 0))
    return torch.stack([walk_matrix(adjacency, length, variant, means) for length in range(heads)])


def bipartite_matrices(edge_index, weight, sources, targets, heads, variant="rw"):
    """`[heads, targets, sources]`, cut from the undirected graph on both sets."""
    shifted = edge_index.cpu() + torch.tensor([[0], [sources]])
    both = torch.cat([shifted, shifted.flip(0)], dim=1)
    weight = None if weight is None else weight.repeat(2)
    return walk_matrices(both, weight, sources + targets, heads, variant, False)[
        :, sources:, :sources
    ]


def layer_output(conv, x, matrices):
    x = x.cpu().double()
    state = {name: value.cpu().double() for name, value in conv.state_dict().items()}
    heads = []
    for matrix, theta in zip(matrices, state["lin.weight"].chunk(conv.heads), strict=True):
        longer = sum(matrix.matrix_power(hop) for hop in range(2, conv.hops + 1))
        heads.append((matrix + longer) / conv.hops @ x @ theta.T)
    out = torch.cat(heads, dim=-1) if conv.concat else sum(heads) / conv.heads
    if "res.weight" in state:
        out = out + x @ state["res.weight"].T
    return out + state.get("bias", 0)
