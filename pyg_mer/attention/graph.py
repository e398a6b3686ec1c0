"""The edges that PyG's `GATConv` attends over, in every format that it takes."""

from typing import Any, NamedTuple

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
from torch_geometric.utils.sparse import set_sparse_value

from pyg_mer import inputs
from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.graph.messages import Loops, edge_list, message_pattern
from pyg_mer.inputs import Adjacency
from pyg_mer.sparse import Pattern
from pyg_mer.sparse.backends import differentiable_backend, needs_gradient, on_torch
from pyg_mer.sparse.cache import ContentCache


class Settings(NamedTuple):
    """What a layer asks of its graph."""

    flow: str
    add_self_loops: bool
    fill_value: float | Tensor | str
    edge_features: bool


class AttentionGraph(NamedTuple):
    pattern: Pattern
    features: Tensor | None  # of the entries, in the pattern's order
    given: Adjacency

    def attention_weights(self, values: Tensor, settings: Settings) -> Any:
        """Sorted weights in the form that PyG returns them."""
        given, pattern = self.given, self.pattern
        if isinstance(given, SparseTensor):
            row, col = pattern.row.long(), pattern.col.long()
            return SparseTensor(row, None, col, values, pattern.shape, is_sorted=True)
        if inputs.is_matrix(given):
            convert = to_torch_coo_tensor if given.is_sparse else to_torch_csr_tensor
            entries = torch.stack([pattern.row, pattern.col]).long()
            return set_sparse_value(convert(entries, None, pattern.shape, True), values), values
        if settings.add_self_loops and isinstance(given, EdgeIndex):  # It keeps what it knows.
            given = add_self_loops(remove_self_loops(given)[0], num_nodes=min(pattern.shape))[0]
        elif settings.add_self_loops:
            given = edge_list(pattern, settings.flow)
        return given, pattern.unsort(values)


def read_graph(
    given: Adjacency,
    edge_attr: Tensor | None,
    shape: tuple[int, int],
    settings: Settings,
    cache: ContentCache,
) -> AttentionGraph:
    """`shape` is targets by sources."""
    loops = Loops.REPLACE if settings.add_self_loops else Loops.KEEP
    if inputs.is_matrix(given):
        index, edge_attr = _read_matrix(given, edge_attr, shape, settings)
    else:
        check_is_tensor("edge_index", given)
        narrow = given.dtype in (torch.uint8, torch.int8, torch.int16)
        index, _ = inputs.unpack(given.long() if narrow else given, None)
    pattern = message_pattern(index, shape, settings.flow, loops, cache)
    no_entries = not torch.compiler.is_compiling() and pattern.col.size(0) == 0
    if edge_attr is None or not settings.edge_features or no_entries:
        return AttentionGraph(pattern, None, given)
    _check_features(edge_attr, index)

    def sort(edge_attr: Tensor) -> Tensor:
        features = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr.flatten(1)
        if loops == Loops.KEEP:
            return pattern.sort(features)
        # Whichever way messages flow, PyG reduces over the second row of `edge_index`.
        usual = settings.flow == "source_to_target"
        primitives = differentiable_backend(features) if usual else on_torch
        return primitives.with_loop_features(
            pattern.by_row, index, features, min(shape), fill_value
        )

    fill_value = settings.fill_value
    if torch.compiler.is_compiling() or isinstance(fill_value, Tensor) or needs_gradient(edge_attr):
        return AttentionGraph(pattern, sort(edge_attr), given)
    return AttentionGraph(
        pattern, cache.get("features of edges", [edge_attr], (pattern, fill_value), sort), given
    )


def _check_features(edge_attr: Tensor, index: Tensor) -> None:
    check_is_tensor("edge_attr", edge_attr)
    if edge_attr.shape[:1] != index.shape[1:]:
        raise ValueError(
            f"'edge_attr' has shape {list(edge_attr.shape)} but 'edge_index' has {index.size(1)} "
            "edges. Give every edge one row."
        )
    check_same_device("edge_attr", edge_attr.device, "edge_index", index.device)


@torch.compiler.disable(reason="torch.compile does not trace sparse tensors.")
def _read_matrix(
    matrix: Adjacency, edge_attr: Tensor | None, shape: tuple[int, int], settings: Settings
) -> tuple[Tensor, Tensor | None]:
    """The entries of the matrix, and their features."""
    inputs.check_matrix_flow(settings.flow)
    inputs.check_matrix_shape(matrix, shape)
    if settings.add_self_loops and settings.edge_features and edge_attr is not None:
        raise ValueError(
            "'edge_attr' cannot get new loops beside a sparse matrix, which has its own order of "
            "edges. Pass a plain 'edge_index', or add_self_loops=False."
        )
    index, values = inputs.unpack(matrix, None)
    if edge_attr is None and values is not None and values.dim() > 1:
        edge_attr = values
    return index, edge_attr
