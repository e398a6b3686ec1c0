"""Launching compiled kernels, their vectors, and the primitives of sparse algebra.

A method's own primitives live with that method, and are written with the names below.
"""

from pyg_mer.kernels.launch import (
    Fixed,
    Job,
    Kernel,
    Pointer,
    count_parts,
    empty,
    entries_ahead,
    jit,
    row_parts,
    share,
    share_rows,
)
from pyg_mer.kernels.primitive import Primitive, precision, use_kernel
from pyg_mer.kernels.structure import Compressed
from pyg_mer.kernels.tiles import tiling

__all__ = [
    "Compressed", "Fixed", "Job", "Kernel", "Pointer", "Primitive", "count_parts", "empty",
    "entries_ahead", "jit", "precision", "row_parts", "share", "share_rows", "tiling", "use_kernel",
]  # fmt: skip
