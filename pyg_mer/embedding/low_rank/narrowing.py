"""Cuts a fit down to the columns that one graph has, so that a call costs nothing for the rest."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.embedding.attributes import BLOCK_ENTRIES
from pyg_mer.embedding.state import part_of
from pyg_mer.embedding.units import ColumnUnits
from pyg_mer.kernels import Compressed
from pyg_mer.sparse import Pattern, SparseMatrix

# The matrices that have a row for each used column.
PROJECTIONS = ("projection", "smoothed_projection", "profile_basis")
BY_COLUMN = (
    "column_weight", "word_share", "word_unit", "measured_weight", "offset", "median",
    "inverse_scale", "limit",
)  # fmt: skip


class Narrowing:
    """Looks at every column of a fitted state once."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.state = state
        self.place = state["is_used"].cumsum(0) - 1
        units = part_of(state, ColumnUnits, state["is_used"].device)
        # These count even where a graph has no entry in them.
        self.centered = torch.cat([units.is_full.nonzero()[:, 0], units.flagged])
        self.added = self.place[len(units.column_weight) :]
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
        narrow = {name: pad(whole[name][columns], (0, 1)) for name in BY_COLUMN}
        mean = torch.zeros_like(rows, dtype=torch.float64)
        narrow |= {
            "is_word": torch.cat([is_word, is_word.any()[None] | (len(whole["total_trend"]) > 0)]),
            "is_used": pad(is_used, (0, 1 + len(self.added)), value=True),
            "mean": pad(pad(mean, (0, 1), value=1), (0, len(self.added))),
            "flagged": torch.searchsorted(columns, whole["flagged"]),
        }
        for name, mean in self.projected_means.items():
            narrow[name] = torch.cat([whole[name][rows], mean[None], whole[name][self.added]])
        by_row = Compressed(x.pattern.by_row.ptr, inverse[: len(named)].to(x.device, torch.int32))
        pattern = Pattern((x.shape[0], len(columns) + 1), by_row)
        return SparseMatrix(pattern, x.values), {**whole, **narrow}


def _projected(mean: Tensor, matrix: Tensor) -> Tensor:
    """`mean @ matrix` in float64, without a whole copy of the matrix."""
    rows = BLOCK_ENTRIES // max(matrix.size(1), 1) + 1
    blocks = zip(mean.double().split(rows), matrix.split(rows), strict=True)
    return torch.stack([part @ block.double() for part, block in blocks]).sum(0)
