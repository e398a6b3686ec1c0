"""What is too large, refused before anything is allocated."""

import functools
from typing import Any

import psutil
import torch

from pyg_mer.checks import as_count
from pyg_mer.compat import is_compiling

MAX_INDEX = torch.iinfo(torch.int32).max
# Of a walk, a head count or a number of hops. Each step is a pass over all edges.
MAX_STEPS = 100_000
# No method needs less for a node: offsets in both directions, a degree, a result.
BYTES_A_NODE = 48
FITS_ANYWHERE = 2**28


def check_fits_index(num_nodes: int, num_edges: int) -> None:
    if max(num_nodes, num_edges) > MAX_INDEX:
        raise ValueError(
            f"The graph has {num_nodes} nodes and {num_edges} edges, too large for int32 indices "
            f"(at most {MAX_INDEX} of each). Number the nodes consecutively, or split the graph."
        )


@functools.cache
def total_memory(device: torch.device) -> float:
    if device.type == "cpu":
        return psutil.virtual_memory().total
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else torch.inf


def check_fits_memory(size: int, device: torch.device | None, cause: str, way_out: str) -> None:
    """Refuses `size` bytes that exceed all the memory of `device`, or of the default device."""
    if is_compiling() or size <= FITS_ANYWHERE:
        return
    device = device or torch.get_default_device()
    if size > total_memory(device):
        raise ValueError(
            f"{cause}, which needs at least {size / 2**30:,.0f} GiB, and {device} has "
            f"{total_memory(device) / 2**30:,.0f}. {way_out}"
        )


def read_layer_sizes(in_channels: Any, out_channels: int, heads: int) -> tuple[Any, int, int]:
    """The three as integers of Python. `in_channels` may be a pair, and -1 for a lazy width."""
    is_pair = isinstance(in_channels, (tuple, list))
    widths = [as_count("in_channels", n, -1) for n in (in_channels if is_pair else [in_channels])]
    in_channels = tuple(widths) if is_pair else widths[0]
    out_channels, heads = (
        as_count("out_channels", out_channels),
        as_count("heads", heads, 1, MAX_STEPS),
    )
    check_fits_memory(
        4 * max(*widths, 1) * heads * out_channels,
        None,
        f"'in_channels' is {in_channels}, 'out_channels' {out_channels} and 'heads' {heads}",
        "Use a narrower layer.",
    )
    return in_channels, out_channels, heads
