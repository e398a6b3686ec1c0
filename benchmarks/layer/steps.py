"""Each way of calling a layer, as a function that sets it up and returns its training step."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from benchmarks.graphs import random_graph
from benchmarks.harness import gcn_matrix
from benchmarks.layer.cases import Case
from pyg_mer import GATConv, PreparedGraph, SERWConv, serw_norm

Step = Callable[[], object]


def set_ups(case: Case, device: torch.device, compiled: bool) -> dict[str, Callable[[], Step]]:
    sizes, total = (case.width, case.channels, case.heads), case.heads * case.channels
    graphs = [
        random_graph(case.nodes, case.edges, hubs=case.hubs, seed=seed).to(device)
        for seed in range(case.graphs)
    ]
    x = torch.randn(case.nodes, case.width, device=device, requires_grad=True)
    upstream = torch.randn(case.nodes, total, device=device)
    edge_attr = torch.randn(case.edges, case.edge_features, device=device)

    def step(make: Callable[[], torch.nn.Module], arguments: Callable[[Tensor], tuple]) -> Step:
        layer, stream = make().to(device), itertools.cycle(list(map(arguments, graphs)))
        wanted = [x, *layer.parameters()]

        def run() -> object:
            given = next(stream)
            if case.graphs > 1 and given and getattr(given[0], "layout", None) == torch.strided:
                given = given[0].detach(), *given[1:]  # A layer keeps the graphs that live on.
            return torch.autograd.grad(layer(x, *given), wanted, upstream)

        return run

    def plain(edge_index: Tensor) -> tuple:
        return (edge_index, edge_attr) if case.edge_features else (edge_index,)

    def prepared(edge_index: Tensor) -> tuple:
        if case.graphs == 1:
            return (PreparedGraph(edge_index, None, case.nodes, heads=case.heads),)
        edge_index, edge_serw = serw_norm(edge_index, None, case.nodes, heads=case.heads)
        return edge_index, None, edge_serw

    def csr(edge_index: Tensor) -> tuple:
        return (gcn_matrix(edge_index, case.nodes),)

    def sparse_tensor(edge_index: Tensor) -> tuple:
        normalised = gcn_norm(edge_index, None, case.nodes)
        return (SparseTensor.from_edge_index(*normalised, (case.nodes, case.nodes)),)

    options = {"dropout": case.dropout, "edge_dim": case.edge_features or None}
    serw = partial(SERWConv, *sizes, dropout=case.dropout)
    ours, theirs = partial(GATConv, *sizes, **options), partial(pyg.GATConv, *sizes, **options)
    gcn = partial(pyg.GCNConv, case.width, total, normalize=False)
    linear = partial(torch.nn.Linear, case.width, total, bias=False)
    ways = {
        "GATConv": (ours, plain),
        "PyG's GATConv": (theirs, plain),
        "Linear": (linear, lambda _: ()),
    }
    if compiled and case.graphs == 1:
        torch.compiler.reset()
        ways["PyG's, compiled"] = (lambda: torch.compile(theirs(), dynamic=False), plain)
    if device.type == "cuda":
        ways["GATConv, Triton"] = (partial(ours, kernel="triton"), plain)
    if not case.edge_features:
        ways |= {"SERWConv": (serw, plain), "prepared": (serw, prepared)}
        if device.type == "cuda":
            ways["prepared, Triton"] = (partial(serw, kernel="triton"), prepared)
    if not case.edge_features and not case.dropout:
        ways["GCNConv"] = (partial(gcn, normalize=True, cached=case.graphs == 1), plain)
        ways["GCNConv, CSR"] = (gcn, csr)
        if WITH_TORCH_SPARSE:
            ways["GCNConv, SparseTensor"] = (gcn, sparse_tensor)
    return {name: partial(step, *way) for name, way in ways.items()}
