"""What the attention layers share: everything but their scores."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import (
    add_self_loops,
    remove_self_loops,
    to_torch_coo_tensor,
    to_torch_csr_tensor,
)
from torch_geometric.utils.loop import compute_loop_attr
from torch_geometric.utils.sparse import set_sparse_value

from pyg_mer import compat, inputs
from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import (
    Compressed,
    Job,
    Kernel,
    Pointer,
    Primitive,
    count_parts,
    empty,
    share_rows,
)
from pyg_mer.kernels.primitive import choice
from pyg_mer.kernels.vector import given
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.at_once import attend_at_once, has_one_kernel
from pyg_mer.nn.base import FusedLayer, Sides
from pyg_mer.nn.dropout import dropout
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.graph import Graph, edge_list
from pyg_mer.nn.linear import is_plain_linear, is_stock_linear, mean_of_heads
from pyg_mer.sparse import Pattern, SparseMatrix
from pyg_mer.sparse.features import FEWEST_SEARCHED_COLUMNS, without_zeros
from pyg_mer.sparse.pattern import Terms

FillValue = float | Tensor | str
# A step holds about three tensors of this size. Beyond it, attention runs on blocks of rows and is
# computed again in the backward pass, so that its memory no longer grows with the edges.
BLOCK_BYTES = 2**29


class Block(NamedTuple):
    """A run of a graph's rows, or all of them."""

    pattern: Pattern
    row_span: slice | None = None
    entry_span: slice | None = None

    def rows(self, values: Tensor) -> Tensor:
        return values if self.row_span is None else values[self.row_span]

    def entries(self, values: Tensor) -> Tensor:
        return values if self.entry_span is None else values[self.entry_span]


class Attention(FusedLayer):
    """A softmax over each node's edges and one sparse product. A subclass gives the scores."""

    maps_features_of_no_edges: ClassVar[bool] = True
    returns_dropped_weights: ClassVar[bool] = True
    _returns_weights_for_false: ClassVar[bool]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._returns_weights_for_false = compat.returns_weights_for_false(cls.plain_class)

    def _attends(self, x: Any, edge_index: Any, edge_attr: Any, lenient: bool = False) -> bool:
        """Unless `lenient`, targets must have features, and edge features need their linear map."""
        first, second = x if isinstance(x, (tuple, list)) else (x, x)
        if not self._takes(first, edge_index) or (second is None and not lenient):
            return False
        # Against the default flow, PyG mixes up two sets of nodes that differ in size.
        if self.flow != "source_to_target" and (second is None or second.size(0) != first.size(0)):
            return False
        of_edges = self.lin_edge
        if of_edges is None:
            return lenient or (edge_attr is None and getattr(edge_index, "dim", int)() <= 2)
        # A hook or a patch must see the edges in the caller's order.
        return is_stock_linear(of_edges) and (
            of_edges.in_channels <= 0 or compat.is_untouched(of_edges)
        )

    def _spared_channels(self, x: Any) -> int:
        return self.heads * self.out_channels

    def _sparse_sides(self, x: Any, edge_index: Any, size: Any = None) -> Any:
        """The sides, with a bag of words searched once for all the layer's linear maps."""
        source, target, shape = sides = self._read_sides(x, edge_index, size)
        for each in source, target:
            if isinstance(each, Tensor) and each.dim() != 2:
                inputs.check_dense_features(each, batched=False)
        if target is not source or source.shape[1] < FEWEST_SEARCHED_COLUMNS:
            return sides
        source = without_zeros(source, self._cache) if source.dtype == self._dtype() else source
        return Sides(source, source, shape)

    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _edges(self, given: Adjacency, sides: Sides, edge_attr: Any) -> tuple[Graph, Tensor | None]:
        """The graph with its loops, and the features of its entries if the layer reads them."""
        loops = getattr(self, "add_self_loops", False)
        graph, values = self._graph(given, sides, Loops.REPLACE if loops else Loops.KEEP)
        if self.lin_edge is None:
            return graph, None
        if loops and edge_attr is not None and inputs.is_matrix(given):
            raise ValueError(
                "'edge_attr' cannot get new loops beside a sparse matrix, which has its own order "
                "of edges. Pass a plain 'edge_index', or add_self_loops=False."
            )
        if edge_attr is None and values is not None and values.dim() > 1:
            edge_attr = values
        skips = not (
            self.maps_features_of_no_edges or compat.is_compiling() or len(graph.pattern.col)
        )
        if edge_attr is None or skips:
            return graph, None
        features = _entry_features(
            graph, given, edge_attr, self.flow, self.fill_value if loops else None
        )
        is_plain_linear(self.lin_edge, features)  # A lazy map gets its width in PyG's turn.
        inputs.check_width("edge_attr", features, self.lin_edge.in_channels, "edge_dim")
        inputs.check_dtype("edge_attr", features, self.lin_edge.weight.dtype)
        return graph, features

    def _edge_map(self, features: Tensor | None) -> Callable[[Block], Tensor | None]:
        """From a block to its mapped features, with the parameters that the layer has now."""
        if features is None:
            return lambda _: None
        weight, bias = self.lin_edge.weight, self.lin_edge.bias
        return lambda block: linear(block.entries(features), weight, bias)

    def _attend(
        self, graph: Graph, given: Adjacency, terms_of: Callable[[Block], Terms], width: int,
        sent: Tensor, offset: Tensor | None, with_weights: bool | None,
    ) -> Any:  # fmt: skip
        """The layer's output, and its attention if that is asked for.

        Args:
            terms_of: Gives the terms of a block's scores.
            width: That of the widest tensor with a row for each entry, the scores included.
            sent: The messages of the sources.
            offset: What to add to the output: one row, or one for each target.
        """
        with_weights = with_weights or (with_weights is False and self._returns_weights_for_false)
        # PyG's order of the entries is the caller's for a list, and the sorted one for a matrix.
        listed = with_weights or not self.fast_dropout
        reorders = listed and not inputs.is_matrix(given)

        # A block is computed again in the backward pass, by when the layer may have changed.
        drop = dropout if self.fast_dropout else torch.nn.functional.dropout
        at_once = choice.kernel == "triton" and not listed and has_one_kernel(sent, self.heads)
        p, averages = self.dropout * self.training, not self.concat and self.heads > 1

        def step_by_step(pattern: Pattern, terms: Terms, add: Any) -> tuple[Tensor, Any]:
            scores = terms.scores(pattern, self.heads)
            values = shown = SparseMatrix(pattern, scores).softmax().values
            if listed:  # The output depends on the tensor that the caller sees.
                values = shown = (pattern.unsort(values) if reorders else values).to(sent.dtype)
            if p:
                values = drop(values, p, True)
                shown = values if self.returns_dropped_weights else shown
            values = pattern.sort(values) if reorders else values
            if terms.sent_by_edges is not None:
                add = SparseMatrix(pattern.of_entries(), values).multiply(terms.sent_by_edges, add)
            return SparseMatrix(pattern, values).multiply(sent, add), shown

        def run(block: Block) -> Any:
            terms = terms_of(block)
            add = offset if offset is None or offset.dim() == 1 else block.rows(offset)
            if at_once and terms.sent_by_edges is None:
                out, shown = attend_at_once(block.pattern, terms, sent, self.heads, p), None
            else:
                out, shown = step_by_step(block.pattern, terms, None if averages else add)
                add = add if averages else None
            out = mean_of_heads(out, self.heads) if averages else out
            out = out if add is None else out + add
            return (out, shown) if with_weights else out

        pattern, most = graph.pattern, BLOCK_BYTES // (4 * width)
        whole = listed or compat.is_compiling() or (at_once and width == self.heads)
        if not whole and pattern.by_row.other.size(0) > most:
            blocks = graph.derive(("blocks", most), lambda: _blocks(pattern, most))
            return torch.cat([checkpoint(run, block, use_reentrant=False) for block in blocks])
        if not with_weights:
            return run(Block(pattern))
        out, weights = run(Block(pattern))
        return out, self._returned(pattern, weights, given)

    def _returned(self, pattern: Pattern, weights: Tensor, given: Adjacency) -> Any:
        """Weights in PyG's order, in the form that it returns them."""
        if isinstance(given, SparseTensor):
            row, col = pattern.row.long(), pattern.col.long()
            return SparseTensor(row, None, col, weights, pattern.shape, is_sorted=True)
        if not hasattr(self, "add_self_loops"):
            return given, weights
        if inputs.is_matrix(given):
            convert = to_torch_coo_tensor if given.is_sparse else to_torch_csr_tensor
            entries = torch.stack([pattern.row, pattern.col]).long()
            return set_sparse_value(convert(entries, None, pattern.shape, True), weights), weights
        if self.add_self_loops and isinstance(given, EdgeIndex):  # It keeps what it knows.
            given = add_self_loops(remove_self_loops(given)[0], num_nodes=min(pattern.shape))[0]
        elif self.add_self_loops:
            given = edge_list(pattern, self.flow)
        return given, weights


def _blocks(pattern: Pattern, most: int) -> list[Block]:
    """Runs of rows with about `most` entries each."""
    ptr = pattern.by_row.ptr
    marks = torch.arange(most, int(ptr[-1]), most, dtype=ptr.dtype, device=ptr.device)
    starts = sorted({0, *torch.searchsorted(ptr, marks).tolist()} - {pattern.shape[0]})
    return [
        Block(part, slice(start, start + part.shape[0]), entries)
        for start, (entries, part) in zip(starts, pattern.split(starts), strict=True)
    ]


def _entry_features(
    graph: Graph, edge_index: Adjacency, edge_attr: Tensor, flow: str, fill_value: FillValue | None
) -> Tensor:
    """The edges' features in the pattern's order. With a `fill_value`, loops were replaced."""
    index = inputs.unpack(edge_index, None)[0]
    check_is_tensor("edge_attr", edge_attr)
    if edge_attr.shape[:1] != index.shape[1:]:
        raise ValueError(
            f"'edge_attr' has shape {list(edge_attr.shape)} but 'edge_index' has {index.size(1)} "
            "edges. Give every edge one row."
        )
    check_same_device("edge_attr", edge_attr.device, "edge_index", index.device)

    def sort(edge_attr: Tensor, fill: Any = fill_value) -> Tensor:
        features = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr.flatten(1)
        if fill is None:
            return graph.sort(features)
        # Whichever way messages flow, PyG reduces over the second row of `edge_index`.
        fill_in = (
            _with_loop_features if flow == "source_to_target" else _with_loop_features.portable
        )
        return fill_in(graph.pattern.by_row, index, features, min(graph.pattern.shape), fill)

    if isinstance(fill_value, Tensor):
        return sort(edge_attr)
    return graph.derive(("edge features", fill_value), sort, edge_attr, transient=True)


@Primitive
def _with_loop_features(
    rows: Compressed, edge_index: Tensor, features: Tensor, loops: int, fill_value: FillValue
) -> Tensor:
    """The features of the entries, where `rows` holds the edges with their loops replaced."""
    if compat.is_compiling() or rows.other.size(0) != edge_index.size(1) + loops:
        edge_index, features = remove_self_loops(edge_index, features)
    added = compute_loop_attr(edge_index.long(), features, rows.size, False, fill_value)
    features = torch.cat([features, added[:loops]])
    return features if rows.order is None else features.index_select(0, rows.order)


@Kernel
def _with_means(
    job: Job, ptr: Pointer, order: Pointer, features: Pointer, out: Pointer, rows: int, edges: int,
    width: int,
) -> None:  # fmt: skip
    """Entries from beyond the `edges` are loops, and get the mean of the rest of their row."""
    first, last = share_rows(job, ptr, rows)
    for row in range(first, last):
        for column in range(width):
            total, loop = 0.0, -1
            for entry in range(ptr[row], ptr[row + 1]):
                edge = order[entry] if given(order) else entry
                if edge < edges:
                    out[entry * width + column] = value = features[edge * width + column]
                    total += value
                else:
                    loop = entry
            if loop >= 0:
                out[loop * width + column] = total / max(ptr[row + 1] - ptr[row] - 1, 1)


@_with_loop_features.numba
def _with_loop_features_compiled(
    rows: Compressed, edge_index: Tensor, features: Tensor, loops: int, fill_value: FillValue
) -> Tensor:
    (edges, width), entries = features.shape, rows.other.numel()
    usual = isinstance(fill_value, str) and fill_value == "mean" and entries == edges + loops
    if not usual or features.dtype not in (torch.float32, torch.float64):
        return _with_loop_features.portable(rows, edge_index, features, loops, fill_value)
    out, order = empty((entries, width), features.dtype), rows.order
    _with_means(
        count_parts(out.numel()), rows.ptr, torch.int32 if order is None else order, features, out,
        rows.size, edges, width,
    )  # fmt: skip
    return out
