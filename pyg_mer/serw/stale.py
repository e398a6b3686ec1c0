"""Refuses precomputed weights whose graph was changed afterwards, where that can be told."""

import functools
from collections import Counter

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_mer.inputs import check_node_ids, plain_index
from pyg_mer.kernels import precision, use_kernel
from pyg_mer.kernels.primitive import choice
from pyg_mer.kernels.structure import is_sorted, pair_keys
from pyg_mer.nn.edges import Loops, with_loops
from pyg_mer.serw.normalised_walks import mirrored
from pyg_mer.serw.walks import VARIANTS, WalkGraph, adjacency_matrix
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.cache import LayerCache

_SUSPECT_GRAPHS = 8
_close = functools.partial(torch.allclose, rtol=1e-5, atol=0)


def check_loops(edge_index: Tensor, row_ptr: Tensor) -> None:
    size, edges = row_ptr.size(0) - 1, edge_index.size(1)
    missing = with_loops(edge_index, (size, size), Loops.APPEND)[0][edges:]
    if 0 < missing.size(0) < size and row_ptr.diff()[missing].any():
        raise ValueError(
            "Some nodes have a self-loop while others receive edges and have none, so edges were "
            "removed after 'edge_serw' was computed. Apply SERWTransform after a link split or "
            "dropout_edge, and give a sampling loader transform=SamplingCorrection(data). A loader "
            "with is_sorted=True needs data.sort(sort_by_row=False) after the transform. If the "
            "weights are meant as they are, or come from a sampled HeteroData, pass "
            "add_self_loops=False."
        )


@torch.library.custom_op("pyg_mer::check_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def with_checked_edges(
    edge_index: Tensor, row_ptr: Tensor, edge_serw: Tensor, variant: str, flow: str, cache: Tensor
) -> Tensor:
    """Both checks for a compiler, which would drop an operator whose result goes unused."""
    check_loops(edge_index, row_ptr)
    passed = LayerCache.from_handle(cache).passed
    check_order(edge_index, edge_serw, len(row_ptr) - 1, variant, flow, passed)
    return row_ptr.clone()


with_checked_edges.register_fake(lambda _, row_ptr, *rest: torch.empty_like(row_ptr))


def check_sampled_graph(data: Data, name: str) -> None:
    """A loader's batches no longer show it if the edges of their graph have moved."""
    if data[name].dim() == 2 and len(data[name]) == data.num_edges:
        index, passed = data.edge_index.cpu(), Counter({"by source": 1, "none": 1})
        with use_kernel("torch" if choice.kernel == "triton" else "auto"):  # It runs on the host.
            check_order(index, data[name].cpu(), data.num_nodes, "rw", "source_to_target", passed)


@torch.no_grad()
def check_order(
    edge_index: Tensor, edge_serw: Tensor, nodes: int, variant: str, flow: str, passed: Counter[str]
) -> None:
    """Refuses weights that were left behind when the edges moved.

    The transform sorts by source. PyG's functions then move the loops to the end, or sort by
    target. The check is costly and a pipeline treats all its graphs alike, so it covers the first
    few graphs in either of those orders, and the first in any other. `passed` counts them.
    """
    source, target = plain_index(edge_index).unbind()
    if is_sorted(source, target, False):
        order = "by source"
    elif is_sorted(target, source, True):
        order = "by target"
    else:
        order = "loops last" if is_sorted(source, target, True) else "none"
    if passed[order] < (_SUSPECT_GRAPHS if order in ("by target", "loops last") else 1):
        check_node_ids(edge_index, (nodes, nodes))
        ends = (target, source) if flow == "source_to_target" else (source, target)
        values = edge_serw[:, :4].to(precision(edge_serw.dtype))
        weights = SparseMatrix.from_entries(*ends, values, (nodes, nodes))
        _check_fit(source, target, weights, variant, order)
        passed[order] += 1


def _check_fit(
    source: Tensor, target: Tensor, weights: SparseMatrix, variant: str, order: str
) -> None:
    # The weights of a graph without edge weights can be derived again, and compared.
    graph = WalkGraph(adjacency_matrix(weights.pattern, None), weights.dtype)
    derived = [VARIANTS[variant](graph, range(weights.heads))]
    if _close(derived[0], weights.values):
        return
    pattern, first = weights.pattern, weights.values[:, :2].double()
    balanced = _count_balanced(pattern, first)
    if order != "by source":  # Would the weights fit better if the edges were still sorted?
        places = pair_keys(source, target).argsort(stable=True).argsort()
        if _count_balanced(pattern, pattern.sort(pattern.unsort(first)[places])) > balanced:
            _refuse_order()
    if order == "by target" or not balanced:
        derived += [graph.rw(range(first.size(1))), graph.sym([0])]
    for ours in derived:
        theirs = weights.values[:, : ours.size(1)]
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
