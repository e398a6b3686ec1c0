"""The multi-head product alone, forward only, beside the other ways to compute it."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SCATTER, WITH_TORCH_SPARSE, SparseTensor

from benchmarks import harness
from benchmarks.graphs import random_graph
from benchmarks.layer.cases import CASES, Case
from pyg_mer import PreparedGraph, use_kernel


def candidates(case: Case, device: torch.device) -> dict[str, Callable[[], Tensor]]:
    edge_index = random_graph(case.nodes, case.edges, hubs=case.hubs).to(device)
    matrix = PreparedGraph(edge_index, None, case.nodes, heads=case.heads).matrix
    x = torch.randn(case.nodes, case.heads, case.channels, device=device)
    ptr, col, _ = matrix.pattern.by_row
    single = torch.sparse_csr_tensor(ptr, col, matrix.values[:, 0].contiguous(), matrix.shape)

    def on(kernel: str) -> Tensor:
        with use_kernel(kernel):
            return matrix @ x

    other = "triton" if device.type == "cuda" else "torch"
    ways = {"fused": lambda: matrix @ x, f'kernel="{other}"': lambda: on(other)}
    ways["torch, one head of the same width"] = lambda: single @ x.flatten(1)
    ptr, col = ptr.long(), col.long()
    if WITH_TORCH_SPARSE:
        heads = [
            SparseTensor(None, ptr, col, values, matrix.shape, is_sorted=True)
            for values in matrix.values.t().contiguous()
        ]
        ways["torch_sparse"] = lambda: torch.stack([a @ x[:, t] for t, a in enumerate(heads)], 1)
    if WITH_TORCH_SCATTER:
        from torch_scatter import segment_csr

        weights = matrix.values[..., None]
        ways["segment_csr"] = lambda: segment_csr(x.index_select(0, col).mul_(weights), ptr)
    return ways


def measure(case: Case, device: torch.device) -> dict[str, float]:
    ways, times = candidates(case, device), {}
    for name, way in ways.items():
        out = way()
        if "one head" not in name:
            torch.testing.assert_close(out, ways["fused"](), atol=1e-3, rtol=1e-3)
        times[name] = 1e3 * statistics.median(harness.sample_seconds(way, device, total=0.5))
    return times


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--sizes", choices=CASES, default="small")
    options = parser.parse_args()
    results = harness.Results("product", options)
    rows = {
        case: results.get([case, torch.get_num_threads()], measure, case, options.device)
        for case in CASES[options.sizes]
        if case.graphs == 1 and not case.dropout and not case.edge_features
    }
    print("The multi-head product alone, forward only, on random graphs.\n")
    harness.print_table(
        ["Nodes; edges; layer (ms)", *next(iter(rows.values()))],
        [[case, *(harness.figure(ms) for ms in row.values())] for case, row in rows.items()],
    )


if __name__ == "__main__":
    main()
