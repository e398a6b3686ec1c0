"""Finding the non-zeros of a dense matrix."""

from torch import Tensor

from pyg_mer.sparse.backends.compressed import Compressed

from .structure import sort_entries


def mark_nonzeros(dense: Tensor) -> tuple[Tensor, int]:
    """A small tensor that tells where the non-zeros lie, and their number."""
    marks = dense != 0
    return marks, int(marks.count_nonzero())


def compress_marks(marks: Tensor, count: int) -> Compressed:
    """The marked entries, by row and then by column."""
    row, col = marks.nonzero(as_tuple=True)
    return sort_entries(row, col, (marks.size(0), marks.size(1)))._replace(order=None)


def sample_entries(rows: Compressed, dense: Tensor) -> Tensor:
    """The elements of `dense` at the entries."""
    return dense[rows.groups(), rows.other]
