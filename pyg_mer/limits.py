"""What is too large, refused before anything is allocated."""

import functools

import psutil
import torch

from pyg_mer.checks import check_count

MAX_INDEX = torch.iinfo(torch.int32).max
# Of a walk, a head count or a number of hops. Each step is a pass over all edges.
MAX_STEPS = 100_000
# No method needs less for a node: offsets in both directions, a degree, a result.
BYTES_A_NODE = 48
_FITS_ANYWHERE = 2**28


def check_fits_index(num_nodes: int, num_edges: int) -> None:
    if max(num_nodes, num_edges) > MAX_INDEX:
        raise ValueError(
            f"The graph has {num_nodes} nodes and {num_edges} edges, too large for int32 indices "
            f"(at most {MAX_INDEX} of each). Number the nodes consecutively, or split the graph."
        )


@functools.cache
def total_memory(device: torch.device) -> float:
    if device.type == "meta":
        return torch.inf
    if device.type == "cpu":
        return psutil.virtual_memory().total
    return torch.accelerator.get_memory_info(device)[1]


def check_fits_memory(size: int, device: torch.device | None, cause: str, way_out: str) -> None:
    """Refuses `size` bytes that exceed all the memory of `device`, or of the default device."""
    if torch.compiler.is_compiling() or size <= _FITS_ANYWHERE:
        return
    device = device or torch.get_default_device()
    if size > total_memory(device):
        raise ValueError(
            f"{cause}, which needs at least {size / 2**30:,.0f} GiB, and {device} has "
            f"{total_memory(device) / 2**30:,.0f}. {way_out}"
        )


def check_layer_fits(in_channels: int | tuple[int, int], out_channels: int, heads: int) -> None:
    widths = in_channels if isinstance(in_channels, tuple | list) else (in_channels,)
    for width in widths:
        check_count("in_channels", width, minimum=-1)
    check_count("out_channels", out_channels)
    check_count("heads", heads, maximum=MAX_STEPS)
    check_fits_memory(
        4 * int(max(*widths, 1)) * int(heads) * int(out_channels),
        None,
        f"'in_channels' is {in_channels}, 'out_channels' {out_channels} and 'heads' {heads}",
        "Use a narrower layer.",
    )
