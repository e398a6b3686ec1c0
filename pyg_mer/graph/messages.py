"""The structure along which a layer sends messages: checked and sorted once for each graph."""

import operator
from typing import Any

import torch
from torch import Tensor

from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import Pattern
from pyg_mer.sparse.backends import backend, choice, use_kernel
from pyg_mer.sparse.backends.compressed import Loops
from pyg_mer.sparse.cache import ContentCache

FLOWS = ("source_to_target", "target_to_source")


def _as_int(size: Any) -> Any:
    return size if size is None or isinstance(size, int | torch.SymInt) else operator.index(size)


def pair_shape(counts: tuple[int | None, int | None], size: Any, flow: str) -> tuple[int, int]:
    """Targets by sources, from the rows of a pair of features and a layer's `size` argument.

    As in PyG, both pairs follow the rows of `edge_index`, whichever way messages flow.
    """
    sizes = [None, None] if size is None else [_as_int(each) for each in size]
    if len(sizes) != 2 or any(
        a != b for a, b in zip(counts, sizes, strict=True) if a is not None and b is not None
    ):
        raise ValueError(
            f"'size', or the shape of 'edge_index', gives {size} nodes, but 'x' has {counts} rows. "
            "Pass a pair of features for a bipartite graph."
        )
    known: list[Any] = [b if a is None else a for a, b in zip(counts, sizes, strict=True)]
    sources, targets = known if flow == "source_to_target" else known[::-1]
    return sources if targets is None else targets, sources


def _check_loops(edge_index: Tensor, pattern: Pattern) -> None:
    size, edges = pattern.shape[0], edge_index.size(1)
    missing = backend(edge_index).with_loops(edge_index, pattern.shape, Loops.APPEND)[0][edges:]
    if 0 < missing.size(0) < size and pattern.by_row.ptr.diff()[missing].any():
        raise ValueError(
            "Some nodes have a self-loop while others receive edges and have none, so edges were "
            "removed after 'edge_serw' was computed. Apply SERWTransform after a link split or "
            "dropout_edge, and give a sampling loader transform=SamplingCorrection(data). If the "
            "weights are meant as they are, or come from a sampled HeteroData, pass "
            "add_self_loops=False."
        )


def message_pattern(
    edge_index: Tensor, shape: tuple[int, int], flow: str, loops: Loops, cache: ContentCache
) -> Pattern:
    """Rows receive messages and columns send them."""
    if torch.compiler.is_compiling():
        parts = _sort_edges(edge_index, *shape, flow, loops.value, choice.kernel, cache.handle)
        return Pattern.from_tensors(shape, parts)

    def build(edge_index: Tensor) -> Pattern:
        check_fits_index(max(shape), edge_index.size(1) + min(shape))
        sizes = shape[::-1] if flow == "source_to_target" else shape
        first, second = backend(edge_index).with_loops(edge_index, sizes, loops)
        row, col = (second, first) if flow == "source_to_target" else (first, second)
        pattern = Pattern.from_entries(row, col, shape)
        if loops == Loops.CHECK:
            _check_loops(edge_index, pattern)
        return pattern

    return cache.get("pattern", [edge_index], (shape, flow, loops), build)


def edge_list(pattern: Pattern, flow: str) -> Tensor:
    """The `edge_index` that a pattern was sorted from, with its loops."""
    ends = [pattern.col, pattern.row] if flow == "source_to_target" else [pattern.row, pattern.col]
    return torch.stack([pattern.unsort(ids) for ids in ends]).long()


@torch.library.custom_op("pyg_mer::sort_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _sort_edges(
    edge_index: Tensor, rows: int, cols: int, flow: str, loops: str, kernel: str, cache: Tensor
) -> list[Tensor]:
    """The checks and the cache as one operator, so that compiled code keeps them."""
    with use_kernel(kernel):
        kept = ContentCache.from_handle(cache)
        return message_pattern(edge_index, (rows, cols), flow, Loops(loops), kept).copied_tensors()


@_sort_edges.register_fake
def new_pattern(
    edge_index: Tensor, rows: int, cols: int, flow: str, loops: str, *_: object
) -> list[Tensor]:
    same = loops in (Loops.KEEP, Loops.CHECK)
    entries = edge_index.size(1) if same else torch.library.get_ctx().new_dynamic_size()
    sizes = (rows + 1, entries, entries, cols + 1, entries, entries)
    return [edge_index.new_empty(size, dtype=torch.int32) for size in sizes]
