"""Fills the unknown values of the attributes from the graph (Rossi et al., 2022)."""

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import entries
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.sparse import Features, SparseMatrix

ROUNDS = 10
# The columns that have gaps are dense while they are filled, but only this many entries at once.
FILLED_ENTRIES = 2**26
FEWEST_COLUMNS = 16


def fill_gaps(x: Features, is_gap: Tensor, adjacency: SparseMatrix) -> None:
    """Overwrites the marked entries with their neighbours' mean, for some rounds, starting at 0."""
    walk, step = random_walk(adjacency), max(FILLED_ENTRIES // x.shape[0], FEWEST_COLUMNS)
    entries(x).masked_fill_(is_gap, 0)
    if isinstance(x, Tensor):
        for columns in is_gap.any(0).nonzero()[:, 0].split(step):
            x[:, columns] = _spread(walk, x[:, columns], is_gap[:, columns])
        return
    row, col = x.pattern.row, x.pattern.col
    for columns in col[is_gap].unique().split(step):
        place = col.new_full((x.shape[1],), -1)
        place[columns] = torch.arange(len(columns), dtype=col.dtype, device=col.device)
        place = place.index_select(0, col)
        inside = (place >= 0).nonzero()[:, 0]
        cells, block = (row[inside], place[inside]), x.values.new_zeros(x.shape[0], len(columns))
        unknown = torch.zeros_like(block, dtype=torch.bool).index_put_(cells, is_gap[inside])
        x.values[inside] = _spread(walk, block.index_put_(cells, x.values[inside]), unknown)[cells]


def _spread(walk: SparseMatrix, known: Tensor, is_gap: Tensor) -> Tensor:
    values, is_open = known, is_gap.to(known.dtype)
    for _ in range(ROUNDS):
        means = walk @ values
        values = torch.addcmul(known, means, is_open, out=means)
    return values
