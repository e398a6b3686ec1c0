"""Refuses precomputed weights whose graph was changed afterwards, where that can be told."""

import functools

import torch
from torch import Tensor

from pyg_mer.kernels.structure import is_sorted, pair_keys
from pyg_mer.nn.edges import Loops, with_loops
from pyg_mer.serw.normalised_walks import mirrored
from pyg_mer.serw.walks import VARIANTS, WalkGraph, adjacency_matrix
from pyg_mer.sparse import Pattern, SparseMatrix

_close = functools.partial(torch.allclose, rtol=1e-5, atol=0)


def check_loops(edge_index: Tensor, row_ptr: Tensor) -> None:
    size, edges = row_ptr.size(0) - 1, edge_index.size(1)
    missing = with_loops(edge_index, (size, size), Loops.APPEND)[0][edges:]
    if 0 < missing.size(0) < size and row_ptr.diff()[missing].any():
        raise ValueError(
            "Some nodes have a self-loop while others receive edges and have none, so edges were "
            "removed after 'edge_serw' was computed. Apply SERWTransform after a link split or "
            "dropout_edge, and give a sampling loader transform=SamplingCorrection(data). If the "
            "weights are meant as they are, or come from a sampled HeteroData, pass "
            "add_self_loops=False."
        )


@torch.library.custom_op("pyg_mer::check_loops", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def with_checked_loops(edge_index: Tensor, row_ptr: Tensor) -> Tensor:
    """`check_loops` for a compiler, which would drop an operator whose result goes unused."""
    check_loops(edge_index, row_ptr)
    return row_ptr.clone()


with_checked_loops.register_fake(lambda _, row_ptr: torch.empty_like(row_ptr))


def check_order(edge_index: Tensor, weights: SparseMatrix, variant: str, thorough: bool) -> None:
    """Refuses weights that were left behind when the edges moved.

    The transform sorts by source. PyG's functions then move the loops to the end, or sort by
    target, so every graph in such an order is checked. With `thorough`, one in any order is.
    """
    source, target = edge_index.unbind()
    in_order = is_sorted(source, target, False)
    by_target = not in_order and is_sorted(target, source, True)
    if not (thorough or by_target or (not in_order and is_sorted(source, target, True))):
        return
    pattern, first = weights.pattern, weights.values[:, :2].double()
    balanced = _count_balanced(pattern, first)
    if not in_order:  # Would the weights fit better if the edges were still sorted?
        places = pair_keys(source, target).argsort(stable=True).argsort()
        if _count_balanced(pattern, pattern.sort(pattern.unsort(first)[places])) > balanced:
            _refuse_order()
    # The weights of a graph without edge weights can also be derived again, and compared.
    candidates = [(variant, min(weights.heads, 4))] * thorough
    candidates += [("rw", first.size(1)), ("sym", 1)] * (by_target or not balanced)
    for name, heads in candidates:
        graph = WalkGraph(adjacency_matrix(pattern, None), weights.dtype)
        ours, theirs = VARIANTS[name](graph, range(heads)), weights.values[:, :heads]
        if _close(ours, theirs):
            return
        same_mean = torch.allclose(ours.mean(0), theirs.mean(0), rtol=1e-3)
        if same_mean and _close(ours.sort(0).values, theirs.sort(0).values):
            _refuse_order()


def _count_balanced(pattern: Pattern, values: Tensor) -> int:
    """The number of heads whose rows sum to 1, or that are symmetric.

    On an undirected graph the first head of every variant is, whatever the edge weights were.
    """
    sums = SparseMatrix(pattern, values).row_sums().unbind(1)
    return sum(
        _close(total, total.sign()) or _close(mirrored(pattern.by_row, head), head)
        for total, head in zip(sums, values.unbind(1), strict=True)
    )


def _refuse_order() -> None:
    raise ValueError(
        "'edge_serw' holds this graph's weights on the wrong edges. Apply SERWTransform after "
        "GCNNorm, AddRemainingSelfLoops, sort_edge_index and coalesce, which move the edges and "
        "not the weights, and give it the layer's 'flow'."
    )
