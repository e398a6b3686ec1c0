"""The graph along which a layer sends messages: checked and sorted once."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.compat import is_compiling, needs_gradient, trainable
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import use_kernel
from pyg_mer.kernels.primitive import choice
from pyg_mer.limits import check_fits_index
from pyg_mer.nn.edges import Loops, sort_edges
from pyg_mer.sparse import Pattern
from pyg_mer.sparse.cache import ContentCache, LayerCache
from pyg_mer.stored_matrix import StoredMatrix

Value = TypeVar("Value")
FLOWS = ("source_to_target", "target_to_source")


class Graph:
    """A pattern whose rows receive messages and whose columns send them.

    It also keeps what layers derive from it, such as normalised weights.
    """

    def __init__(self, pattern: Pattern, num_given_edges: int, kept: bool) -> None:
        self.pattern = pattern
        self.num_given_edges = num_given_edges
        self._of_structure: dict[Hashable, Any] = {}
        self._of_tensors = ContentCache() if kept else None

    def derive(
        self, key: Hashable, build: Callable[..., Value], *tensors: Tensor, transient: bool = False
    ) -> Value:
        """`build(*tensors)`, kept as by `ContentCache.get` unless a gradient must pass through."""
        if self._of_tensors is None or is_compiling() or (tensors and needs_gradient(*tensors)):
            return build(*tensors)
        if tensors:
            return self._of_tensors.get(key, tensors, self.pattern, build, transient=transient)
        if key not in self._of_structure:
            with trainable():
                self._of_structure[key] = build()
        return self._of_structure[key]

    def sort(self, values: Tensor) -> Tensor:
        """As `Pattern.sort`, but always in memory of its own, so that it may be kept."""
        out = self.pattern.sort(values)
        return out.clone(memory_format=torch.contiguous_format) if out is values else out


def find_graph(
    given: Adjacency, shape: tuple[int, int], flow: str, loops: Loops, cache: LayerCache | None
) -> tuple[Graph, Tensor | None]:
    """The graph with `shape` as targets by sources, and the values if it is given as a matrix."""
    edge_index = given
    if type(given) is not Tensor or given.layout != torch.strided or given.itemsize < 4:
        if inputs.is_matrix(given):
            return _find_matrix(given, shape, flow, loops, cache)
        edge_index = inputs.plain_index(given)
    return _find_list(edge_index, given, shape, flow, loops, cache), None


def _find_list(
    edge_index: Tensor, owner: object, shape: tuple[int, int], flow: str, loops: Loops,
    cache: LayerCache | None,
) -> Graph:  # fmt: skip
    if cache is None:
        return _sorted(edge_index, shape, flow, loops, kept=False)
    if is_compiling():
        index = inputs.plain_index(edge_index)
        parts = _find_when_run(index, *shape, flow, loops.value, choice.kernel, cache.handle)
        return Graph(Pattern.from_tensors(shape, parts), index.size(1), kept=False)

    build = partial(_sorted, shape=shape, flow=flow, loops=loops, kept=True)
    return cache.get("graph", [edge_index], (shape, flow, loops), build, owner=owner)


@torch.compiler.disable(reason="torch.compile does not trace sparse tensors.")
def _find_matrix(
    matrix: Adjacency, shape: tuple[int, int], flow: str, loops: Loops, cache: LayerCache | None
) -> tuple[Graph, Tensor | None]:
    inputs.check_matrix_flow(flow)
    stored = StoredMatrix.read(matrix, "edge_index")
    inputs.check_matrix_shape(matrix, shape)

    def build(*_: Tensor) -> Graph:
        edge_index = torch.stack(stored.entries()[::-1])
        return _sorted(edge_index, shape, flow, loops, kept=cache is not None)

    if cache is None:
        return build(), stored.values
    options = shape, stored.layout, loops
    return cache.get("graph", stored.indices, options, build, owner=matrix), stored.values


def _sorted(
    edge_index: Tensor, shape: tuple[int, int], flow: str, loops: Loops, kept: bool
) -> Graph:
    edge_index, usual = inputs.plain_index(edge_index), flow == "source_to_target"
    check_fits_index(max(shape), edge_index.size(1) + min(shape))
    return Graph(
        Pattern(shape, *sort_edges(edge_index, shape, usual, loops)), edge_index.size(1), kept
    )


def edge_list(pattern: Pattern, flow: str) -> Tensor:
    """The `edge_index` that a pattern was sorted from, with its loops."""
    ends = [pattern.col, pattern.row] if flow == "source_to_target" else [pattern.row, pattern.col]
    return torch.stack([pattern.unsort(ids) for ids in ends]).long()


@torch.library.custom_op("pyg_mer::sort_edges", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _find_when_run(
    edge_index: Tensor, rows: int, cols: int, flow: str, loops: str, kernel: str, cache: Tensor
) -> list[Tensor]:
    """The checks and the cache as one operator, so that compiled code keeps them."""
    with use_kernel(kernel):
        kept = LayerCache.from_handle(cache)
        graph, _ = find_graph(edge_index, (rows, cols), flow, Loops(loops), kept)
        return graph.pattern.copied_tensors()


@_find_when_run.register_fake
def empty_pattern(
    edge_index: Tensor, rows: int, cols: int, flow: str, loops: str, *_: object
) -> list[Tensor]:
    same = loops == Loops.KEEP
    entries = edge_index.size(1) if same else torch.library.get_ctx().new_dynamic_size()
    sizes = (rows + 1, entries, entries, cols + 1, entries, entries)
    return [edge_index.new_empty(size, dtype=torch.int32) for size in sizes]
