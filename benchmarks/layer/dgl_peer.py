"""Prints the milliseconds of a step of DGL's GATConv. It runs in an environment without PyG."""

import json
import statistics
import sys
import timeit

import dgl
import torch

from benchmarks.graphs import random_graph
from benchmarks.layer.cases import Case


def milliseconds(case: Case) -> float:
    edge_index = random_graph(case.nodes, case.edges, hubs=case.hubs).int()
    graph = dgl.graph(tuple(edge_index), num_nodes=case.nodes).remove_self_loop().add_self_loop()
    graph = dgl.reorder_graph(graph, edge_permute_algo="dst")  # Attention then lies in row order.
    graph.create_formats_()
    layer = dgl.nn.GATConv(case.width, case.channels, case.heads)
    x = torch.randn(case.nodes, case.width, requires_grad=True)
    wanted, upstream = [x, *layer.parameters()], torch.randn(case.nodes, case.heads, case.channels)
    times = timeit.repeat(
        lambda: torch.autograd.grad(layer(graph, x), wanted, upstream), number=1, repeat=7
    )
    return 1e3 * statistics.median(times[2:])


if __name__ == "__main__":
    print(milliseconds(Case(*json.loads(sys.argv[1]))))
