"""Joins the small graphs of a stream, since a pass does some work per column for every item."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import torch
from torch import Tensor

from pyg_mer.embedding.attributes import as_sparse
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.inputs import Edges
from pyg_mer.sparse import SparseMatrix

# A node's dense rows count as this many entries, so a pool takes about the memory of the columns.
ENTRIES_A_NODE = 64
# Sparse graphs are joined to at least this size, below which the calls cost more than the entries.
SMALLEST_POOL = 2**15


def pooled(graphs: Iterable[InputGraph], width: int) -> Iterator[InputGraph]:
    """The same nodes, with small graphs joined until their `_size` reaches at least `width`."""
    pool: list[InputGraph] = []
    held = 0
    for graph in graphs:
        size = _size(graph)
        full = width if isinstance(graph.x, Tensor) else max(width, SMALLEST_POOL)
        if size >= full:
            yield graph
            continue
        pool.append(graph)
        held += size
        if held >= full:
            yield _union(pool)
            pool, held = [], 0
    if pool:
        yield _union(pool)


def _size(graph: InputGraph) -> int:
    stored = graph.x.numel() if isinstance(graph.x, Tensor) else len(graph.x.values)
    return stored + graph.edges.edge_index.size(1) + ENTRIES_A_NODE * graph.num_nodes


def _union(graphs: list[InputGraph]) -> InputGraph:
    *starts, nodes = accumulate((graph.num_nodes for graph in graphs), initial=0)
    parts = []
    for graph, start in zip(graphs, starts, strict=True):
        x, (index, weight, _) = as_sparse(graph.x), graph.edges
        weight = x.values.new_ones(index.size(1)) if weight is None else weight
        parts.append((x.pattern.row + start, x.pattern.col, x.values, index + start, weight))
    row, col, values, index, weight = (torch.cat(each, -1) for each in zip(*parts, strict=True))
    x = SparseMatrix.from_entries(row, col, values, (nodes, graphs[0].x.shape[1]))
    return InputGraph(x, Edges(index, weight, nodes), graphs[0].output_dtype, graphs[0].dtype)
