"""The graph arguments of the convolution, checked for their types and shapes."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.checks import check_count
from pyg_mer.inputs import Adjacency
from pyg_mer.serw.options import Walks
from pyg_mer.sparse import SparseMatrix, precision


class Sides(NamedTuple):
    """The nodes that receive and that send. Unless `bipartite` they are the same nodes."""

    targets: int
    sources: int
    bipartite: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets, self.sources

    def gain_loops(self, walks: Walks) -> bool:
        return walks.add_self_loops and not self.bipartite


def read_sides(edge_index: Adjacency, num_nodes: int | tuple[int, int] | None, flow: str) -> Sides:
    """A pair of counts follows the rows of `edge_index`. A matrix that is not square gives one."""
    if num_nodes is None and inputs.is_matrix(edge_index):
        shape = inputs.matrix_shape(edge_index)
        num_nodes = None if shape[0] == shape[1] else shape[::-1]
    if not isinstance(num_nodes, tuple | list):
        size = inputs.count_nodes(edge_index, num_nodes)
        return Sides(size, size, bipartite=False)
    if len(num_nodes) != 2:
        raise ValueError(f"'num_nodes' must be one number or a pair, but is {num_nodes!r}.")
    for size in num_nodes:
        check_count("num_nodes", size, minimum=0)
        inputs.check_nodes_fit(size, f"'num_nodes' holds {size}", inputs.device_of(edge_index))
    sources, targets = num_nodes if flow == "source_to_target" else num_nodes[::-1]
    sides = Sides(int(targets), int(sources), bipartite=True)
    if inputs.is_matrix(edge_index):
        inputs.check_matrix_shape(edge_index, sides.shape)
    return sides


class GivenGraph(NamedTuple):
    """A plain index, with raw weights, precomputed ones or neither."""

    edge_index: Tensor
    edge_weight: Tensor | None
    edge_serw: Tensor | None


def read_graph(
    edge_index: Adjacency, edge_weight: Tensor | None, edge_serw: Tensor | None, flow: str
) -> GivenGraph:
    """Checks types and shapes. Contents are checked when they are first built on."""
    if inputs.is_matrix(edge_index):
        inputs.check_matrix_flow(flow)
        if edge_serw is not None:
            raise ValueError(
                "'edge_serw' cannot go with a sparse matrix, which has its own order of edges. "
                "Store the weights as the matrix's values, for example with "
                "ToSparseTensor(attr='edge_serw')."
            )
    edge_index, values = inputs.unpack(edge_index, edge_weight)
    if edge_serw is None and values is not None and values.dim() > 1:
        values, edge_serw = None, values
    if edge_serw is None:
        return GivenGraph(edge_index, values, None)
    inputs.check_per_edge("edge_serw", edge_serw, edge_index, dims=2)
    if values is not None and values.requires_grad:
        raise ValueError(
            "'edge_weight' needs a gradient, but 'edge_serw' replaces it. Pass one of them."
        )
    return GivenGraph(edge_index, None, edge_serw)


def weight_dtype(dtype: torch.dtype | None, like: Tensor | SparseMatrix | None) -> torch.dtype:
    """The given dtype, or else float32 unless `like` is float64: less would lose small weights."""
    if dtype is None:
        return torch.float32 if like is None else precision(like.dtype)
    if not dtype.is_floating_point:
        raise TypeError(f"'dtype' must be a floating-point type, but is {dtype}.")
    return dtype


def check_heads(name: str, available: int, heads: int) -> None:
    if available < heads:
        raise ValueError(
            f"'{name}' has weights for {available} heads, but {heads} are needed. "
            f"Compute them with heads={heads}."
        )
