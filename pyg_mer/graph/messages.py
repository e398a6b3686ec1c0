"""The structure along which a layer sends messages: checked and sorted once for each graph."""

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse import Pattern
from pyg_mer.sparse.backends import backend, choice, use_kernel
from pyg_mer.sparse.backends.compressed import Compressed
from pyg_mer.sparse.cache import ContentCache

FLOWS = ("source_to_target", "target_to_source")


def with_missing_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Leaves the edges in place, so that per-edge data stay aligned after padding."""
    loops = backend(edge_index).missing_loops(edge_index, num_nodes)
    return torch.cat([edge_index, loops.expand(2, -1)], dim=1)


def message_pattern(
    edge_index: Tensor, shape: tuple[int, int], flow: str, loops: bool, cache: ContentCache
) -> Pattern:
    """Rows receive messages and columns send them. With `loops`, missing ones follow the edges."""
    if torch.compiler.is_compiling():
        parts = _sort_edges(edge_index, *shape, flow, choice.kernel, cache.handle)
        return Pattern(shape, Compressed(*parts[:3]), Compressed(*parts[3:]))

    def build(edge_index: Tensor) -> Pattern:
        check_fits_index(max(shape), edge_index.size(1))
        inputs.check_node_ids(edge_index, shape[::-1] if flow == "source_to_target" else shape)
        edge_index = edge_index.int()
        source, target = with_missing_loops(edge_index, shape[0]) if loops else edge_index
        row, col = (target, source) if flow == "source_to_target" else (source, target)
        return Pattern.from_entries(row, col, shape)

    return cache.get("pattern", [edge_index], (shape, flow, loops), build)


def edge_list(pattern: Pattern, flow: str) -> Tensor:
    """The `edge_index` that a pattern was sorted from, with its loops."""
    ends = [pattern.col, pattern.row] if flow == "source_to_target" else [pattern.row, pattern.col]
    return pattern.unsort(torch.stack(ends, dim=1)).t().long().contiguous()


@torch.library.custom_op("pyg_mer::sort_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _sort_edges(
    edge_index: Tensor, rows: int, cols: int, flow: str, kernel: str, cache: Tensor
) -> list[Tensor]:
    """The checks and the cache as one operator, so that compiled code keeps them."""
    with use_kernel(kernel):
        found = message_pattern(
            edge_index, (rows, cols), flow, False, ContentCache.from_handle(cache)
        )
        parts = (*found.by_row, *found.by_col)
    in_place = torch.arange(edge_index.size(1), dtype=torch.int32, device=edge_index.device)
    # A compiler may overwrite an operator's results.
    return [(in_place if part is None else part).clone() for part in parts]


@_sort_edges.register_fake
def _(edge_index: Tensor, rows: int, cols: int, *_: object) -> list[Tensor]:
    edges = edge_index.size(1)
    sizes = (rows + 1, edges, edges, cols + 1, edges, edges)
    return [edge_index.new_empty(size, dtype=torch.int32) for size in sizes]
