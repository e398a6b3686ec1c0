"""Reads and checks every way of giving a graph or features."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from pyg_mer.checks import as_count, check_is_tensor, check_same_device
from pyg_mer.compat import count_stored
from pyg_mer.devices import is_autocasting
from pyg_mer.frames import as_array, is_pandas
from pyg_mer.limits import BYTES_A_NODE, MAX_INDEX, check_fits_index, check_fits_memory
from pyg_mer.stored_matrix import StoredMatrix, checked_copy

# The fallback class that PyG defines without torch_sparse makes this valid either way.
Adjacency: TypeAlias = Tensor | SparseTensor


class Edges(NamedTuple):
    """A checked edge list. Its tensors may be the caller's own: never write to them."""

    edge_index: Tensor
    edge_weight: Tensor | None
    num_nodes: int


def as_tensor(name: str, value: Any) -> Any:
    """What NumPy, SciPy or pandas holds as a tensor, which may share the caller's memory."""
    if is_pandas(value, "Series", "DataFrame") and name != "edge_index":
        return _from_numpy(name, as_array(name, value))
    if scipy.sparse.issparse(value):
        return _from_scipy(name, checked_copy(name, value))
    if isinstance(value, np.ndarray):
        return _from_numpy(name, value)
    if value is not None and not is_matrix(value):
        check_is_tensor(name, value)
    return value


def as_dense(name: str, value: Any) -> Tensor:
    """`as_tensor` for what is read as a dense tensor."""
    tensor = as_tensor(name, value)
    if not is_matrix(tensor):
        return tensor
    if not isinstance(tensor, Tensor) or tensor.dim() - tensor.dense_dim() == 2:
        StoredMatrix.read(tensor, name).entries()
    return tensor.to_dense()


def _from_scipy(name: str, copy: Any) -> Tensor:
    if copy.ndim != 2:
        return _from_numpy(name, copy.toarray())
    matrix = scipy.sparse.csr_array(copy)
    matrix.sum_duplicates()
    ptr, col = torch.from_numpy(matrix.indptr), torch.from_numpy(matrix.indices)
    values = _from_numpy(name, matrix.data)
    return torch.sparse_csr_tensor(ptr, col, values, matrix.shape, check_invariants=False)


def _from_numpy(name: str, array: np.ndarray) -> Tensor:
    if np.ma.is_masked(array):
        raise TypeError(
            f"'{name}' is a masked array, whose hidden values would be read. Replace them with "
            f"{name}.astype(float).filled(numpy.nan): NaN marks what is unknown."
        )
    if array.dtype.kind not in "biuf":
        mixture = f"DataFrame({name}), and then pandas.to_numeric on each column of amounts"
        raise TypeError(
            f"'{name}' must hold real numbers, but holds {array.dtype}. In place of a table's "
            "array, pass the table itself. Convert numbers with "
            f"{name}.astype(float), and names or a mixture with "
            f"pandas.{f'Series({name})' if array.ndim == 1 else mixture}."
        )
    # torch computes little on wide unsigned types, and takes no other byte order or long double.
    kind, size = array.dtype.kind, array.dtype.itemsize
    dtype = "i8" if kind == "u" and size > 1 else f"{kind}{min(size, 8)}"
    array = np.require(array, dtype, ["C", "W", "A", "E"])
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def as_graph(edge_index: Any, edge_weight: Any = None) -> tuple[Adjacency, Tensor | None]:
    """`as_tensor` for a graph. In SciPy's matrices rows are sources, and in PyG's targets."""
    if scipy.sparse.issparse(edge_index):
        edge_index = _from_scipy("edge_index", checked_copy("edge_index", edge_index).T)
    elif isinstance(edge_index, np.ndarray) and edge_index.dtype.kind in "iu":
        edge_index = edge_index.astype(np.int64, copy=False)
    return as_tensor("edge_index", edge_index), as_tensor("edge_weight", edge_weight)


def is_matrix(value: object) -> bool:
    """Whether `value` is a sparse matrix, of torch or of torch_sparse."""
    if isinstance(value, Tensor):
        return value.layout != torch.strided
    return isinstance(value, SparseTensor)


def unequal_sides(edge_index: Adjacency) -> tuple[int, int] | None:
    """The numbers of sources and of targets, if a matrix or an `EdgeIndex` has two that differ."""
    sources = targets = None
    if is_matrix(edge_index):
        targets, sources = matrix_shape(edge_index)
    elif isinstance(edge_index, EdgeIndex):
        sources, targets = edge_index.sparse_size()
    return None if sources is None or targets is None or sources == targets else (sources, targets)


def count_edges(edge_index: Adjacency) -> int:
    """Without reading them, and 0 for what is no graph."""
    if isinstance(edge_index, SparseTensor):
        return edge_index.nnz()
    if not isinstance(edge_index, Tensor):
        return 0
    return count_stored(edge_index) if is_matrix(edge_index) else edge_index.numel() // 2


def matrix_shape(matrix: Adjacency) -> tuple[int, int]:
    return matrix.size(0), matrix.size(1)


def plain_index(edge_index: Tensor) -> Tensor:
    """A list of edges as a plain `[2, E]` tensor of int32 or int64. The ids are not checked."""
    check_is_tensor("edge_index", edge_index)
    if isinstance(edge_index, EdgeIndex):
        edge_index = edge_index.as_tensor()
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"'edge_index' must have shape [2, num_edges], but has {list(edge_index.shape)}. "
            "Transpose a list of pairs. Convert a dense adjacency matrix with "
            "torch.as_tensor(matrix).t().to_sparse()."
        )
    if edge_index.dtype in (torch.uint8, torch.int8, torch.int16):
        return edge_index.long()
    if edge_index.dtype not in (torch.int32, torch.int64):
        raise TypeError(
            f"'edge_index' must be int64 or int32, but is {edge_index.dtype}. "
            "Convert it with torch.as_tensor(edge_index).long()."
        )
    return edge_index


def unpack(edge_index: Adjacency, edge_weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Returns a plain `[2, E]` index and its values.

    A sparse matrix is PyG's `adj_t`: its rows are targets and its columns are sources.
    """
    if not is_matrix(edge_index):
        edge_index = plain_index(edge_index)
        return edge_index, None if edge_weight is None else read_weights(edge_weight, edge_index)
    check_no_weights_beside_matrix(edge_weight)
    stored = StoredMatrix.read(edge_index, "edge_index")
    return torch.stack(stored.entries()[::-1]), stored.values


def check_no_weights_beside_matrix(edge_weight: Tensor | None) -> None:
    if edge_weight is not None:
        raise ValueError(
            "'edge_weight' cannot go with a sparse matrix, which has its own order of edges. "
            "Store the weights as the matrix's values."
        )


def read_weights(edge_weight: Tensor, edge_index: Tensor) -> Tensor:
    """One weight for each edge, from `[E]` or `[E, 1]`."""
    if isinstance(edge_weight, Tensor) and edge_weight.shape[1:] == (1,):
        edge_weight = edge_weight[:, 0]
    check_per_edge("edge_weight", edge_weight, edge_index, dims=1)
    return edge_weight


def check_per_edge(name: str, values: Tensor, edge_index: Tensor, *, dims: int) -> None:
    check_is_tensor(name, values)
    if values.dim() != dims:
        raise ValueError(
            f"'{name}' must have shape {'[num_edges]' if dims == 1 else '[num_edges, heads]'}, "
            f"but has {list(values.shape)}. Pass one weight per edge as 'edge_weight' and "
            "SERWTransform's weights as 'edge_serw'. Edge features need pyg_mer.GATConv."
        )
    if values.size(0) != edge_index.size(1):
        raise ValueError(
            f"'{name}' has {values.size(0)} rows but 'edge_index' has {edge_index.size(1)} edges. "
            f"Compute '{name}' after every transform that changes edges."
        )
    check_same_device(name, values.device, "edge_index", edge_index.device)


def check_node_ids(edge_index: Tensor, sizes: tuple[int, int]) -> None:
    """`sizes` holds the number of nodes for each row of `edge_index`."""
    if edge_index.numel() == 0:
        return
    rows = [edge_index] if sizes[0] == sizes[1] else edge_index
    extremes = torch.stack([each for ids in rows for each in torch.aminmax(ids)]).tolist()
    for lowest, highest, size in zip(extremes[::2], extremes[1::2], sizes, strict=False):
        if lowest < 0 or highest >= size:
            raise IndexError(
                f"'edge_index' names node {lowest if lowest < 0 else highest}, but there are "
                f"{size} nodes. Number the nodes from 0, and give every node a row."
            )


def _extremes(values: Tensor) -> list[float]:
    """The lowest and the highest value, in one wait for an accelerator."""
    return torch.stack(torch.aminmax(values.detach())).tolist() if values.numel() else [0, 0]


def is_finite(values: Tensor) -> bool:
    return all(map(math.isfinite, _extremes(values)))


def check_finite(name: str, values: Tensor) -> None:
    if not is_finite(values):
        raise ValueError(f"'{name}' holds NaN or infinite values. Impute or remove them.")


def check_weights(weight: Tensor) -> None:
    lowest, highest = map(float, _extremes(weight))
    if not 0 <= lowest <= highest < torch.inf:
        raise ValueError(
            "'edge_weight' must be finite and non-negative, but holds "
            f"{highest if lowest >= 0 else lowest}. Remove or clamp those edges."
        )


def count_nodes(edge_index: Adjacency, num_nodes: int | None) -> int:
    """The given node count, checked against a matrix's shape, or else the count implied."""
    cause = "'edge_index' has {} nodes"
    if num_nodes is not None:
        num_nodes = as_count("num_nodes", num_nodes, minimum=0)
        cause = "'num_nodes' is {}"
    if is_matrix(edge_index):
        num_nodes = edge_index.size(0) if num_nodes is None else num_nodes
        check_matrix_shape(edge_index, (num_nodes, num_nodes))
    elif num_nodes is None:
        num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        cause = f"'edge_index' names node {num_nodes - 1}"
        if isinstance(edge_index, EdgeIndex):  # `get_sparse_size` would store its guess in it.
            num_nodes = max(num_nodes, *(size or 0 for size in edge_index.sparse_size()))
    check_nodes_fit(int(num_nodes), cause.format(num_nodes), device_of(edge_index))
    return int(num_nodes)


def check_nodes_fit(num_nodes: int, cause: str, device: torch.device) -> None:
    way_out = "Number the nodes consecutively from 0."
    if num_nodes > MAX_INDEX:
        raise ValueError(f"{cause}, too large for int32 indices (at most {MAX_INDEX}). {way_out}")
    check_fits_memory(num_nodes * BYTES_A_NODE, device, cause, way_out)


def device_of(graph: Adjacency) -> torch.device:
    return graph.device if isinstance(graph, Tensor) else graph.device()


def check_matrix_flow(flow: str) -> None:
    if flow != "source_to_target":
        raise ValueError(
            "flow='target_to_source' cannot go with a sparse matrix, whose rows are always the "
            "targets. Transpose the matrix and use the default flow."
        )


def check_matrix_shape(matrix: Adjacency, shape: tuple[int, int]) -> None:
    if matrix_shape(matrix) != shape:
        raise ValueError(
            f"The sparse 'edge_index' has shape {list(matrix_shape(matrix))}, but the nodes call "
            f"for {list(shape)}. Give it one row per target and one column per source."
        )


def read_edges(
    edge_index: Adjacency, edge_weight: Tensor | None = None, num_nodes: int | None = None
) -> Edges:
    """Reads a graph on one set of nodes, with one finite, non-negative weight per edge or none."""
    edge_index, edge_weight = as_graph(edge_index, edge_weight)
    index, weight = unpack(edge_index, edge_weight)
    num_nodes = count_nodes(edge_index, num_nodes)
    check_fits_index(num_nodes, index.size(1))
    check_node_ids(index, (num_nodes, num_nodes))
    if weight is not None:
        if weight.dim() != 1:  # A matrix may hold a vector for each entry.
            check_per_edge("edge_weight", weight, index, dims=1)
        check_weights(weight)
    return Edges(index, weight, num_nodes)


def check_dense_features(x: Tensor, *, batched: bool) -> None:
    check_is_tensor("x", x)
    if x.dim() < 2 or (x.dim() > 2 and not batched):
        raise ValueError(
            f"'x' must have shape [{'..., ' * batched}num_nodes, num_features], but has "
            f"{list(x.shape)}. Give every node one row."
        )


def check_width(name: str, features: Any, expected: int, option: str) -> None:
    """`expected` is below 1 in a layer that has yet to see its first input."""
    if expected > 0 and features.size(-1) != expected:
        raise ValueError(
            f"'{name}' has {features.size(-1)} features but the layer takes {expected}. "
            f"Set '{option}' to match, or to -1."
        )


def check_dtype(name: str, features: Tensor, expected: torch.dtype) -> None:
    if features.dtype != expected and not (
        features.is_floating_point() and is_autocasting(features.device)
    ):
        raise TypeError(
            f"'{name}' is {features.dtype} but the layer is {expected}. "
            "Convert one of them with to()."
        )
