"""Each way of calling a layer, as a function that sets it up and returns its training step."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv

from benchmarks.accelerate import timing
from benchmarks.accelerate.timing import AS_WRITTEN, MATRICES, OURS, Figures, Step
from benchmarks.graphs import random_graph
from benchmarks.layer.cases import Case
from pyg_mer import SERWConv


def set_up(
    case: Case, device: torch.device, make: Callable[[], torch.nn.Module], form: str = AS_WRITTEN
) -> Step:
    graphs: list[Any] = [
        random_graph(case.nodes, case.edges, hubs=case.hubs, seed=seed).to(device)
        for seed in range(case.graphs)
    ]
    if form in MATRICES:
        graphs = [MATRICES[form](each, case.nodes, True) for each in graphs]
    x = torch.randn(case.nodes, case.width, device=device, requires_grad=True)
    upstream = torch.randn(case.nodes, case.heads * case.channels, device=device)
    layer, stream = make().to(device), itertools.cycle(graphs)
    wanted = [x, *layer.parameters()]

    def step() -> tuple[Tensor, ...]:
        graph = next(stream)
        if case.graphs > 1 and form == AS_WRITTEN:
            graph = graph.detach()  # A layer keeps the graphs whose tensors live on.
        return torch.autograd.grad(layer(x, graph), wanted, upstream)

    return step


def set_ups(case: Case, device: torch.device, at_its_best: bool) -> dict[str, Callable[[], Step]]:
    """`SERWConv`, and PyG's `GCNConv` of the same width on each form of the graph."""
    gcn = partial(GCNConv, case.width, case.heads * case.channels)
    ways = {
        OURS: (partial(SERWConv, case.width, case.channels, case.heads), AS_WRITTEN),
        AS_WRITTEN: (partial(gcn, cached=at_its_best and case.graphs == 1), AS_WRITTEN),
    }
    if at_its_best:
        ways |= {form: (partial(gcn, normalize=False), form) for form in MATRICES}
    return {name: partial(set_up, case, device, *way) for name, way in ways.items()}


def milliseconds(case: Case, device: torch.device, at_its_best: bool) -> Figures:
    steps = {name: make() for name, make in set_ups(case, device, at_its_best).items()}
    return timing.milliseconds(steps, device)
