"""The options that define a set of walk weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pyg_mer.checks import as_count, check_choice
from pyg_mer.limits import MAX_STEPS
from pyg_mer.nn.graph import FLOWS
from pyg_mer.serw.walks import VARIANTS


class Walks(NamedTuple):
    """Which weights to derive from a graph."""

    lengths: Sequence[float]  # one a head
    variant: str
    add_self_loops: bool
    flow: str


def check_walk(variant: str, flow: str) -> None:
    check_choice("variant", variant, list(VARIANTS))
    check_choice("flow", flow, FLOWS)


def read_lengths(
    heads: int | None, walk_lengths: Sequence[float] | None, variant: str
) -> list[float]:
    """The walk length of each head."""
    if walk_lengths is None:
        if heads is None:
            raise TypeError("Pass 'heads', or one length a head as 'walk_lengths'.")
        return list(range(as_count("heads", heads, maximum=MAX_STEPS)))
    lengths = [float(length) for length in walk_lengths]
    if not lengths or not all(t == math.inf or (t >= 0 and t.is_integer()) for t in lengths):
        raise ValueError(
            f"'walk_lengths' must list non-negative integers or math.inf, but is {walk_lengths!r}."
        )
    if too_long := [length for length in lengths if MAX_STEPS < length < math.inf]:
        raise ValueError(
            f"'walk_lengths' holds {too_long[0]:.0f}, but a walk has at most {MAX_STEPS} steps. "
            "Use a shorter one, or math.inf with variant='unnorm'."
        )
    if heads not in (None, len(lengths)):
        raise ValueError(
            f"'heads' is {heads} but 'walk_lengths' has {len(lengths)} entries. Pass one of them."
        )
    if math.inf in lengths and variant != "unnorm":
        raise ValueError(
            f"A walk length of inf is defined for variant='unnorm' only, but 'variant' is "
            f"{variant!r}."
        )
    return [length if length == math.inf else int(length) for length in lengths]
