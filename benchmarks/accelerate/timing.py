"""Times several ways of doing one step, in a process with either of two allocators."""

import os
import statistics
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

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


def apart(keep_blocks: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    with patch.dict(os.environ, KEEP_BLOCKS if keep_blocks else {}):
        return harness.apart(function, *arguments)


def matrices(edge_index: Tensor, nodes: int, normalised: bool) -> dict[str, Any]:
    """The graph in the sparse formats that PyG multiplies by."""
    index, weight = gcn_norm(edge_index, None, nodes) if normalised else (edge_index, None)
    found = {"CSR": to_torch_csr_tensor(index.flip(0), weight, nodes)}
    if WITH_TORCH_SPARSE:
        found["SparseTensor"] = SparseTensor.from_edge_index(index.flip(0), weight, (nodes, nodes))
    return found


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
