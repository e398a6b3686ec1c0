"""Random numbers that a model's `seed` decides."""

import torch

from pyg_mer.checks import as_count

MAX_SEED = 2**63 - 1


def read_seed(seed: int | None) -> int | None:
    return None if seed is None else as_count("seed", seed, minimum=0, maximum=MAX_SEED)


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(MAX_SEED, (), generator=generator, device="cpu"))


def seeded_generator(seed: int | None) -> torch.Generator:
    """On the CPU, so that a seed means the same on every device. None asks the global generator."""
    return torch.Generator().manual_seed(draw_seed(None) if seed is None else seed)
