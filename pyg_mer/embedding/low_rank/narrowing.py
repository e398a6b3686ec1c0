"""Cuts a fit down to the columns that one graph has, so that a call costs nothing for the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.embedding.attributes import BLOCK_ENTRIES
from pyg_mer.kernels import Compressed
from pyg_mer.sparse import Pattern, SparseMatrix

# The matrices that have a row for each used column.
PROJECTIONS = ("projection", "smoothed_projection", "profile_basis")


class Narrowing:
    """Looks at every column of a fitted state once."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.state = state
        self.place = state["is_used"].cumsum(0) - 1
        self.centered = state["offset"].nonzero()[:, 0]  # Their zeros count too.
        self.projected_means = {
            name: _projected(state["mean"], state[name]) for name in PROJECTIONS if name in state
        }

    def apply(self, x: SparseMatrix) -> tuple[SparseMatrix, dict[str, Tensor]]:
        """Narrower attributes, and a state that embeds them as the whole state embeds `x`.

        One more column, without entries and with a mean of 1, stands for the mean of all columns.
        """
        whole, named = self.state, x.pattern.col.to(self.place.device).long()
        columns, inverse = torch.cat([named, self.centered]).unique(return_inverse=True)
        is_used, is_word = whole["is_used"][columns], whole["is_word"][columns]
        rows = self.place[columns[is_used]]
        narrow = {
            "column_weight": pad(whole["column_weight"][columns], (0, 1)),
            "offset": pad(whole["offset"][columns], (0, 1)),
            "is_word": torch.cat([is_word, is_word.any()[None]]),
            "is_used": pad(is_used, (0, 1), value=True),
            "mean": pad(torch.zeros_like(rows, dtype=torch.float64), (0, 1), value=1),
        }
        for name, mean in self.projected_means.items():
            narrow[name] = torch.cat([whole[name][rows], mean[None]])
        by_row = Compressed(x.pattern.by_row.ptr, inverse[: len(named)].to(x.device, torch.int32))
        pattern = Pattern((x.shape[0], len(columns) + 1), by_row)
        return SparseMatrix(pattern, x.values), {**whole, **narrow}


def _projected(mean: Tensor, matrix: Tensor) -> Tensor:
    """`mean @ matrix` in float64, without a whole copy of the matrix."""
    rows = BLOCK_ENTRIES // max(matrix.size(1), 1) + 1
    blocks = zip(mean.double().split(rows), matrix.split(rows), strict=True)
    return torch.stack([part @ block.double() for part, block in blocks]).sum(0)
