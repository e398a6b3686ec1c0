"""Dense float64 versions of chapter 4 of the thesis. Matrices are `[target, source]`."""

import torch

from tests.graphs import dense_adjacency

VARIANTS = ["unnorm", "sym", "rw"]


def inverse(values):
    return torch.where(values > 0, 1 / values, 0)


def with_loops(adjacency):
    return adjacency + torch.diag((adjacency.diagonal() == 0).double())


def walk_matrix(adjacency, length, variant):
    if variant == "unnorm":
        step = adjacency
    elif variant == "sym":
        root = torch.diag(inverse(adjacency.sum(1)).sqrt())
        step = root @ adjacency @ root
    else:
        step = adjacency @ torch.diag(inverse(adjacency.sum(0)))
    biased = step @ torch.diag(step.matrix_power(length).sum(1))
    if variant == "unnorm":
        return torch.diag(inverse(biased.sum(1))) @ biased
    larger = torch.maximum(biased, biased.T if variant == "sym" else step.T) * (adjacency > 0)
    root = torch.diag(inverse(larger.sum(1)).sqrt())
    return root @ larger @ root


def walk_matrices(edge_index, weight, num_nodes, heads, variant="rw", loops=True):
    adjacency = dense_adjacency(edge_index, weight, num_nodes)
    adjacency = with_loops(adjacency) if loops else adjacency
    return torch.stack([walk_matrix(adjacency, length, variant) for length in range(heads)])


def layer_output(conv, x, matrices):
    x = x.cpu().double()
    state = {name: value.cpu().double() for name, value in conv.state_dict().items()}
    heads = [
        sum(matrix.matrix_power(hop + 1) for hop in range(conv.hops)) / conv.hops @ x @ theta.T
        for matrix, theta in zip(matrices, state["lin.weight"].chunk(conv.heads), strict=True)
    ]
    out = torch.cat(heads, dim=-1) if conv.concat else sum(heads) / conv.heads
    if "res.weight" in state:
        out = out + x @ state["res.weight"].T
    return out + state.get("bias", 0)
