"""What each device can do, and from which size this package's own route pays on a GPU.

The sizes follow from counts of launches and bytes. None has been measured on a GPU yet.
"""

import torch
from torch import Tensor

# Sorting a new graph moves about as many bytes as messages of this many channels do.
CHANNELS_OF_A_SORT = 16
# The messages beyond those must hold this many numbers to outweigh the further launches.
FEWEST_SPARED_NUMBERS = 2**25
# With fewer edges, the host derives walk weights sooner than it could launch their operators.
FEWEST_EDGES_WALKED = 2**16
# A product of one head must gather this many numbers to pay for a launch of its own.
FEWEST_NUMBERS_A_HEAD = 2**20


def is_supported(tensor: Tensor) -> bool:
    """Whether its device has sparse products and float64, which Apple's MPS lacks."""
    return tensor.is_cpu or tensor.is_cuda


def outweighs_launches(edges: int, channels: int) -> bool:
    """Whether a GPU gains by sorting a graph, and so sparing messages of this size."""
    return edges * (channels - CHANNELS_OF_A_SORT) >= FEWEST_SPARED_NUMBERS


def is_autocasting(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """The host need not wait for a copy to a CUDA device."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")
