"""The graph arguments of the convolution, checked for their types and shapes."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.checks import as_count
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import precision


class NodeSets(NamedTuple):
    """The nodes that receive and that send. Unless `bipartite` they are the same nodes."""

    shape: tuple[int, int]
    bipartite: bool


def read_node_sets(
    edge_index: Adjacency, num_nodes: int | tuple[int, int] | None, flow: str
) -> NodeSets:
    """A pair of counts follows the rows of `edge_index`. A matrix that is not square gives one."""
    if not inputs.is_matrix(edge_index):
        inputs.plain_index(edge_index)
    elif num_nodes is None:
        shape = inputs.matrix_shape(edge_index)
        num_nodes = None if shape[0] == shape[1] else shape[::-1]
    if not isinstance(num_nodes, (tuple, list)):
        size = inputs.count_nodes(edge_index, num_nodes)
        return NodeSets((size, size), bipartite=False)
    if len(num_nodes) != 2:
        raise ValueError(f"'num_nodes' must be one number or a pair, but is {num_nodes!r}.")
    sizes = [as_count("num_nodes", size, minimum=0) for size in num_nodes]
    for size in sizes:
        inputs.check_nodes_fit(size, f"'num_nodes' holds {size}", inputs.device_of(edge_index))
    sources, targets = sizes if flow == "source_to_target" else sizes[::-1]
    return NodeSets((targets, sources), bipartite=True)


def read_walk_inputs(
    edge_index: Adjacency, edge_weight: Tensor | None, edge_serw: Tensor | None, flow: str
) -> tuple[Tensor | None, Tensor | None, bool]:
    """The two kinds of weight, and whether they or a matrix's values are precomputed ones.

    It checks types and shapes. Contents are checked when they are first built on.
    """
    if inputs.is_matrix(edge_index):
        inputs.check_matrix_flow(flow)
        if edge_serw is not None:
            raise ValueError(
                "'edge_serw' cannot go with a sparse matrix, which has its own order of edges. "
                "Store the weights as the matrix's values, for example with "
                "ToSparseTensor(attr='edge_serw')."
            )
        inputs.check_no_weights_beside_matrix(edge_weight)
        return None, None, edge_index.dim() > 2
    edge_index, edge_weight = inputs.unpack(edge_index, edge_weight)
    if edge_serw is None:
        return edge_weight, None, False
    inputs.check_per_edge("edge_serw", edge_serw, edge_index, dims=2)
    if edge_weight is not None and edge_weight.requires_grad:
        raise ValueError(
            "'edge_weight' needs a gradient, but 'edge_serw' replaces it. Pass one of them."
        )
    return None, edge_serw, True


def weight_dtype(dtype: torch.dtype | None, like: Tensor | None) -> torch.dtype:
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
