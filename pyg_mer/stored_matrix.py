"""Takes the caller's sparse matrices apart.

Neither torch nor torch_sparse checks a matrix's structure by default, and their own conversions
read out of bounds on a malformed one. So nothing converts a matrix before it is checked here.
"""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_mer.compat import stored_coordinates

_BY_ROW = (torch.sparse_csr, torch.sparse_bsr)


class StoredMatrix(NamedTuple):
    """The tensors of a sparse matrix, which may be the caller's own: never write to them."""

    name: str  # of the argument
    shape: tuple[int, int]
    layout: torch.layout  # COO, CSR or CSC
    indices: tuple[Tensor, Tensor]  # rows and columns, or pointers and the other axis
    values: Tensor | None

    @classmethod
    def read(cls, matrix: Tensor | SparseTensor, name: str) -> "StoredMatrix":
        """Reads no index unless it must, since a layer may know the structure already."""
        if not isinstance(matrix, Tensor):
            storage, shape = matrix.storage, matrix.sparse_sizes()
            if storage.has_rowptr():
                indices = storage.rowptr(), storage.col()
                return cls(name, shape, torch.sparse_csr, indices, storage.value())._with_lengths()
            indices = storage.row(), storage.col()
            return cls(name, shape, torch.sparse_coo, indices, storage.value())._with_lengths()
        if matrix.dim() - matrix.dense_dim() != 2:
            raise ValueError(
                f"A sparse '{name}' must have two sparse dimensions, but has shape "
                f"{list(matrix.shape)}. Convert one matrix with to_dense().to_sparse_csr(), and "
                "batch several graphs with PyG's DataLoader."
            )
        shape, layout = (matrix.size(0), matrix.size(1)), matrix.layout
        if layout == torch.sparse_coo:
            both, values = stored_coordinates(matrix)
            stored = cls(name, shape, layout, (both[0], both[1]), values)._with_lengths()
            if matrix.is_coalesced():  # Only `values()` passes gradients.
                return stored._replace(values=matrix.values())
            stored.entries()
            return cls.read(matrix.coalesce(), name)
        if layout in _BY_ROW:
            indices, plain = (matrix.crow_indices(), matrix.col_indices()), torch.sparse_csr
        else:
            indices, plain = (matrix.ccol_indices(), matrix.row_indices()), torch.sparse_csc
        stored = cls(name, shape, plain, indices, matrix.values())._with_lengths()
        if layout == plain:
            return stored
        height, width = matrix.values().shape[1:3]
        stored._replace(shape=(shape[0] // height, shape[1] // width)).entries()
        return cls.read(matrix.to_sparse_coo(), name)

    def _with_lengths(self) -> "StoredMatrix":
        first, second = self.indices
        lengths = [second.shape, *([first.shape] if self.layout == torch.sparse_coo else [])]
        lengths += [] if self.values is None else [self.values.shape[:1]]
        if first.dim() != 1 or second.dim() != 1 or len(set(lengths)) > 1:
            self._refuse(f"its indices and values have the lengths {[[*n] for n in lengths]}")
        return self

    def entries(self) -> tuple[Tensor, Tensor]:
        """The row and the column of each value, all of them checked."""
        first, second = self.indices
        if self.layout != torch.sparse_coo:
            groups, sizes = self.shape[self.layout == torch.sparse_csc], first.diff()
            if len(first) != groups + 1 or (
                (first[0] != 0) | (first[-1] != len(second)) | (sizes < 0).any()
            ):
                self._refuse(f"it needs {groups + 1} pointers that rise from 0 to {len(second)}")
            first = torch.repeat_interleave(sizes, output_size=len(second))
        row, col = (second, first) if self.layout == torch.sparse_csc else (first, second)
        ends = torch.stack([*row.aminmax(), *col.aminmax()]).view(2, 2).tolist() if len(row) else []
        for axis, (lowest, highest), size in zip(("row", "column"), ends, self.shape, strict=False):
            if lowest < 0 or highest >= size:
                raise IndexError(
                    f"The sparse '{self.name}' names {axis} {lowest if lowest < 0 else highest}, "
                    f"but has shape {list(self.shape)}. Number rows and columns from 0, or make it "
                    "larger."
                )
        return row, col

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(
            f"The sparse '{self.name}' is malformed: {cause}. Build it from one row, one column "
            "and one value for each entry, as with torch.sparse_coo_tensor."
        )


def checked_copy(name: str, matrix: Any) -> Any:
    """A copy of a SciPy sparse matrix, whose conversions trust its indices too."""
    try:
        matrix = matrix.copy()  # For coordinates this checks them.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(
            f"The sparse '{name}' is malformed: {error}. Build it from one row, one column and "
            "one value for each entry, as with scipy.sparse.coo_array."
        ) from error
    return matrix
