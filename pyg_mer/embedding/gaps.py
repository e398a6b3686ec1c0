"""Unknown attributes: which go together, and their filling from the graph (Rossi et al., 2022)."""

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import column_sums, entries, row_blocks
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.passes import Passes
from pyg_mer.graph.smoothing import random_walk
from pyg_mer.sparse import Features, SparseMatrix

ROUNDS = 10
# The columns that have gaps are dense while they are filled, but only this many entries at once.
FILLED_ENTRIES = 2**26
FEWEST_COLUMNS = 16
# A prime so small that float64 sums the hashes of any number of nodes exactly.
MODULUS = 2**22 - 3


def count_gaps(x: Features) -> Tensor:
    """In each row."""
    if isinstance(x, Tensor):
        return torch.cat([rows.isnan().sum(1) for rows in row_blocks(x)])
    return x.with_values(x.values.isnan().float()).row_sums()


def distinct_gaps(graphs: Passes[InputGraph], counts: Tensor) -> Tensor:
    """One column of each set that is missing on the same nodes, those with the most gaps first.

    `counts` holds the number of gaps in each column, or 0 to leave it out.
    """
    generator = torch.Generator().manual_seed(0)
    keys = torch.randint(MODULUS, counts.shape, generator=generator, device="cpu").to(counts)

    columns, is_chosen = counts.nonzero()[:, 0], counts > 0

    def fingerprints(graph: InputGraph) -> Tensor:
        """A node's hash depends only on which gaps it has, so the batching changes nothing.

        The first ignores the order of the columns and ranks them. The second tells more apart.
        """
        x = graph.as_sparse(is_chosen)
        gaps, sums = x.with_values(x.values.isnan().double()), []
        for each in counts.remainder(MODULUS), keys * is_chosen:
            hashes = gaps.scaled(cols=each).row_sums().remainder_(MODULUS)
            sums.append(column_sums(gaps.scaled(rows=hashes.square_().remainder_(MODULUS))))
        return torch.stack(sums)

    pairs = torch.stack([-counts, *graphs.sum(fingerprints, 2, len(counts))], 1)[columns]
    distinct, group = pairs.unique(dim=0, return_inverse=True)
    first = columns.new_zeros(len(distinct))
    return first.scatter_reduce_(0, group, columns, "amin", include_self=False)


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
