"""What the attention layers share: their edges with features and loops, and their output."""

from typing import Any

import torch
from torch import Tensor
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

from pyg_mer import inputs
from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.compat import is_compiling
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
from pyg_mer.kernels.vector import given
from pyg_mer.nn.graph import Graph, edge_list
from pyg_mer.sparse import Pattern

FillValue = float | Tensor | str


def entry_features(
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


def returned_weights(
    pattern: Pattern, values: Tensor, edge_index: Adjacency, flow: str, new_loops: bool
) -> Any:
    """Sorted weights in the form that PyG returns them."""
    if isinstance(edge_index, SparseTensor):
        row, col = pattern.row.long(), pattern.col.long()
        return SparseTensor(row, None, col, values, pattern.shape, is_sorted=True)
    if inputs.is_matrix(edge_index):
        convert = to_torch_coo_tensor if edge_index.is_sparse else to_torch_csr_tensor
        entries = torch.stack([pattern.row, pattern.col]).long()
        return set_sparse_value(convert(entries, None, pattern.shape, True), values), values
    if new_loops and isinstance(edge_index, EdgeIndex):  # It keeps what it knows.
        edge_index = remove_self_loops(edge_index)[0]
        edge_index = add_self_loops(edge_index, num_nodes=min(pattern.shape))[0]
    elif new_loops:
        edge_index = edge_list(pattern, flow)
    return edge_index, pattern.unsort(values)


@Primitive
def _with_loop_features(
    rows: Compressed, edge_index: Tensor, features: Tensor, loops: int, fill_value: FillValue
) -> Tensor:
    """The features of the entries, where `rows` holds the edges with their loops replaced."""
    if is_compiling() or rows.other.size(0) != edge_index.size(1) + loops:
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
