"""Times several ways of doing one step, in a process with either of two allocators."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import harness

Step = Callable[[], object]
Figures = dict[str, float]
OURS, AS_WRITTEN = "accelerated", "edge_index"
# By default glibc returns each large block to the system, and PyG then spends much of its time on
# page faults. With these settings it keeps them, as the jemalloc that PyG advises does.
KEEP_BLOCKS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
COLUMNS = ["Ours", "PyG as written", "Ours, blocks kept", "PyG at its best", "Its input"]
PYGS_CASES = """\
"As written" is PyG on `edge_index` with glibc's default allocator. "At its best" is PyG on the
fastest of `edge_index`, a CSR matrix and a `SparseTensor`, whose making is not timed, with GCN's
weights computed once and an allocator that keeps large blocks. Each ratio is to our time with the
same allocator.
"""


def apart(keep_blocks: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    return harness.apart(function, *arguments, environment=KEEP_BLOCKS if keep_blocks else None)


def _csr(edge_index: Tensor, nodes: int, normalised: bool) -> Tensor:
    index, weight = gcn_norm(edge_index, None, nodes) if normalised else (edge_index, None)
    return to_torch_csr_tensor(index.flip(0), weight, nodes)


def _sparse_tensor(edge_index: Tensor, nodes: int, normalised: bool) -> SparseTensor:
    index, weight = gcn_norm(edge_index, None, nodes) if normalised else (edge_index, None)
    return SparseTensor.from_edge_index(index.flip(0), weight, (nodes, nodes))


MATRICES = {"CSR": _csr, **({"SparseTensor": _sparse_tensor} if WITH_TORCH_SPARSE else {})}


def matrices(edge_index: Tensor, nodes: int, normalised: bool) -> dict[str, Any]:
    """The graph in the sparse formats that PyG multiplies by."""
    return {form: convert(edge_index, nodes, normalised) for form, convert in MATRICES.items()}


def milliseconds(steps: dict[str, Step], device: torch.device, seconds: float = 0.15) -> Figures:
    """Rounds alternate between the ways, so that a drift of the machine reaches all alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step()
    for _ in range(3):
        for name, step in steps.items():
            times[name] += harness.sample_seconds(step, device, seconds)
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def fastest_peer(figures: Figures) -> str:
    return min(figures.keys() - {OURS}, key=figures.__getitem__)


def beside_pyg(usual: Figures, kept: Figures) -> list[str]:
    """The cells under `COLUMNS`, from the times with the default allocator and with blocks kept."""
    peer = fastest_peer(kept)
    return [
        harness.figure(usual[OURS]), harness.with_ratio(usual[AS_WRITTEN], usual[OURS]),
        harness.figure(kept[OURS]), harness.with_ratio(kept[peer], kept[OURS]), peer,
    ]  # fmt: skip
