"""Time and peak memory of one layer, forward and backward, beside PyG's layers."""

import itertools
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import harness
from benchmarks.graphs import random_graph
from pyg_mer import PreparedGraph, SERWConv, serw_norm

Step = Callable[[], object]


class Case(NamedTuple):
    nodes: int
    edges: int
    width: int
    heads: int
    channels: int
    dropout: float = 0.0
    hubs: bool = False
    # With more graphs than a layer remembers, every step meets a fresh one.
    graphs: int = 1

    def __str__(self) -> str:
        size = f"{self.nodes:,}, {self.edges:,}, {self.width:,}, {self.heads} x {self.channels}"
        notes = [f"dropout {self.dropout}"] * (self.dropout > 0) + ["hubs"] * self.hubs
        return ", ".join([size, *notes, *["fresh batches"] * (self.graphs > 1)])


CASES = {
    "small": [
        Case(19_717, 108_000, 64, 8, 8),
        Case(19_717, 108_000, 64, 8, 8, dropout=0.6),
        Case(2_372, 68_000, 1024, 4, 256),
        Case(100_000, 2_100_000, 64, 8, 8),
        Case(100_000, 2_100_000, 64, 8, 8, hubs=True),
        Case(600, 1_300, 64, 8, 8, graphs=8),
        Case(1_250, 4_700, 64, 1, 64, graphs=8),
        Case(1_250, 4_700, 64, 8, 8, graphs=8),
        Case(20_000, 100_000, 64, 8, 8, graphs=8),
    ],
    "large": [
        Case(1_000_000, 21_000_000, 64, 8, 8),
        Case(1_000_000, 21_000_000, 64, 8, 8, hubs=True),
        Case(45_000, 1_300_000, 1024, 4, 256),
    ],
}


def training_step(layer: Callable[..., Tensor], x: Tensor, graphs: list) -> Step:
    stream = itertools.cycle(graphs)
    return lambda: layer(x, next(stream)).sum().backward()


def floor_step(case: Case, x: Tensor, edge_index: Tensor) -> Step:
    """One `Linear`, forward and backward, and two single-head products of the same width."""
    lin = torch.nn.Linear(case.width, case.heads * case.channels, bias=False).to(x.device)
    matrix = to_torch_csr_tensor(edge_index, size=case.nodes)
    parts = (matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values())
    matrix = torch.sparse_csr_tensor(*parts, matrix.shape)

    def step() -> None:
        projected = lin(x)
        projected.backward(matrix @ (matrix @ projected.detach()))

    return step


def build_steps(case: Case, device: torch.device) -> dict[str, Step]:
    graphs = [
        random_graph(case.nodes, case.edges, hubs=case.hubs, seed=seed).to(device)
        for seed in range(case.graphs)
    ]
    x = torch.randn(case.nodes, case.width, device=device, requires_grad=True)

    def layer(kind: type, **options: str) -> torch.nn.Module:
        sizes = (case.width, case.channels, case.heads)
        return kind(*sizes, dropout=case.dropout, **options).to(device)

    steps = {
        "SERWConv": training_step(layer(SERWConv), x, graphs),
        "GATConv": training_step(layer(GATConv), x, graphs),
    }
    if case.graphs > 1:
        conv = layer(SERWConv)
        weighted = [serw_norm(graph, None, case.nodes, heads=case.heads) for graph in graphs]
        given = training_step(lambda x, pair: conv(x, pair[0], edge_serw=pair[1]), x, weighted)
        return steps | {"prepared": given}
    prepared = [PreparedGraph(graphs[0], None, case.nodes, heads=case.heads)]
    steps["prepared"] = training_step(layer(SERWConv), x, prepared)
    if device.type == "cuda":
        steps["prepared, Triton"] = training_step(layer(SERWConv, kernel="triton"), x, prepared)
    torch.compiler.reset()
    compiled = torch.compile(layer(GATConv), dynamic=False)
    steps["compiled GATConv"] = training_step(compiled, x, graphs)
    if case.dropout == 0:
        gcn = GCNConv(case.width, case.heads * case.channels, cached=True).to(device)
        steps["cached GCNConv"] = training_step(gcn, x, graphs)
        steps["floor"] = floor_step(case, x, graphs[0])
    return steps


def measure(case: Case, device: torch.device) -> dict[str, dict[str, float]]:
    steps = build_steps(case, device)
    times: dict[str, list[float]] = {name: [] for name in steps}
    # Only this one derives the weights, and pays for the copy that the layer then keeps.
    first = {"MiB": harness.peak_mebibytes(steps["SERWConv"], device)}
    for step in steps.values():
        step()
    # Rounds alternate between the layers, so that a drift of the machine reaches all alike.
    for _ in range(3):
        for name, step in steps.items():
            times[name] += harness.sample_seconds(step, device, total=0.3)
    return {"SERWConv, first step": first} | {
        name: {
            "ms": 1e3 * statistics.median(times[name]),
            "MiB": harness.peak_mebibytes(step, device),
        }
        for name, step in steps.items()
    }


def cell(row: dict[str, dict[str, float]], name: str, unit: str) -> str:
    if unit not in row.get(name, {}):
        return ""
    value = row[name][unit]
    ratio = f" ({value / row['SERWConv'][unit]:.1f}x)" if name != "SERWConv" else ""
    return f"{value:,.{1 if value < 100 else 0}f}{ratio}"


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--sizes", choices=CASES, default="small", help="large needs 40 GiB")
    options = parser.parse_args()
    results = harness.Results("layer", options)
    rows = {
        case: results.get([case, torch.get_num_threads()], measure, case, options.device)
        for case in CASES[options.sizes]
    }
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    names.sort(key=lambda name: (not name.startswith(("SERW", "prepared")), name != "SERWConv"))
    for unit in ("ms", "MiB"):
        shown = [name for name in names if any(cell(row, name, unit) for row in rows.values())]
        harness.print_table(
            [f"Nodes, edges, input, heads x channels ({unit})", *shown],
            [[case, *(cell(row, name, unit) for name in shown)] for case, row in rows.items()],
        )


if __name__ == "__main__":
    main()
