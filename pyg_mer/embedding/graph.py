"""One graph as both models take it: tensors or a `Data` object, with attributes or without."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from pyg_mer import inputs
from pyg_mer.checks import as_count, check_same_device, conversion
from pyg_mer.embedding.attributes import column_sums
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges
from pyg_mer.kernels import precision
from pyg_mer.limits import MAX_INDEX, check_fits_memory
from pyg_mer.sparse import Features, SparseMatrix, read_features
from pyg_mer.stored_matrix import StoredMatrix

# A column's sums, weight and offset, and its place in the transposed structure.
BYTES_A_COLUMN = 64
# Beyond this an integer column, such as a time, may vary by less than float32 can resolve.
LARGEST_SINGLE_INTEGER = 2**12
WIDE_INTEGERS = (torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64)

Vector: TypeAlias = Tensor | np.ndarray
Matrix: TypeAlias = Adjacency | np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix


class InputGraph:
    """Checked attributes and edges. Most passes of a fit never need the adjacency matrix."""

    def __init__(self, x: Features, edges: Edges, output_dtype: torch.dtype) -> None:
        self.x = x  # without columns if there are no attributes
        self.edges = edges
        self.output_dtype = output_dtype  # Large integers make `x` wider than this.

    @property
    def num_nodes(self) -> int:
        return self.edges.num_nodes

    @cached_property
    def given_adjacency(self) -> SparseMatrix:
        """In the caller's unit, which may be beyond the range of the attributes' dtype."""
        weight, dtype = self.edges.edge_weight, self.x.dtype
        wide = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
        return undirected_adjacency(self.edges, wide)

    def adjacency_in(self, unit: Tensor, dtype: torch.dtype) -> SparseMatrix:
        given = self.given_adjacency
        values = (given.values / unit.to(given.device)).to(dtype)
        # A Gaussian kernel gives outliers weights so faint that volume / degree would overflow.
        return given.with_values(values.clamp_(min=torch.finfo(dtype).tiny * 2 * MAX_INDEX))

    @cached_property
    def frequency(self) -> Tensor:
        """The number of non-zero entries in each column."""
        return column_sums(self.x, lambda values: values.sign().abs_())

    def check_width(self, expected: int, reason: str) -> None:
        width = self.x.shape[1]
        if width != expected:
            found = f"has {width} columns" if width else "is None or empty"
            way_out = "Give every graph the same attributes" if expected else "Pass None as 'x'"
            raise ValueError(
                f"'x' {found} but {reason} {expected}. {way_out}, or make a model for this graph."
            )


def read_input(
    x: Any,
    edge_index: Any = None,
    edge_weight: Any = None,
    num_nodes: int | None = None,
    *,
    fewest_nodes: int = 0,
    device: torch.device | None = None,
) -> InputGraph:
    """The graph has at least `fewest_nodes`, even if its edges name fewer."""
    if isinstance(x, Data):
        if edge_index is not None or edge_weight is not None:
            raise TypeError(
                "A Data object brings its own edges. Pass it alone, and store any weights as "
                "data.edge_weight."
            )
        num_nodes = stated_nodes(x) if num_nodes is None else num_nodes
        x, edge_index, edge_weight = _parts(x)
    if edge_index is None:
        raise TypeError(f"'edge_index' is missing, and 'x' is {_not_a_graph(x)}")
    x = inputs.as_tensor("x", x)
    parts = x, *inputs.as_graph(edge_index, edge_weight)
    # Not `data.to`, which moves the caller's own object.
    x, edge_index, edge_weight = (p if p is None or device is None else p.to(device) for p in parts)
    if num_nodes is not None:
        num_nodes = as_count("num_nodes", num_nodes, minimum=fewest_nodes)
    if x is None:
        edges = inputs.read_edges(edge_index, edge_weight, num_nodes)
        if num_nodes is None and edges.num_nodes < fewest_nodes:
            edges = inputs.read_edges(edge_index, edge_weight, fewest_nodes)
        x = _no_attributes(edges)
        return InputGraph(x, edges, x.dtype)
    if not inputs.is_matrix(x):
        inputs.check_dense_features(x, batched=False)
    expected = max(x.size(0), fewest_nodes) if num_nodes is None else num_nodes
    if x.size(0) != expected:
        raise ValueError(
            f"'x' has {x.size(0)} rows but 'num_nodes' is {expected}. Give every node one row, "
            "and append unseen nodes only after training."
        )
    edges = inputs.read_edges(edge_index, edge_weight, x.size(0))
    check_same_device("x", inputs.device_of(x), "edge_index", edges.edge_index.device)
    return InputGraph(_read_attributes(x), edges, precision(_dtype(x)))


def on_adjacency(x: Adjacency, adjacency: SparseMatrix) -> InputGraph:
    """For a graph that is checked and undirected already, and an `x` with a row for each node."""
    no_edges = Edges(adjacency.pattern.col.new_empty(2, 0), None, adjacency.shape[0])
    graph = InputGraph(_read_attributes(x), no_edges, precision(_dtype(x)))
    dtype = torch.promote_types(graph.x.dtype, adjacency.dtype)
    graph.given_adjacency = adjacency.with_values(adjacency.values.to(dtype))
    return graph


def _not_a_graph(value: object) -> str:
    way_out = way_to_data(value) or (
        "Pass one Data object, into which Batch.from_data_list joins several. Or pass 'x' and "
        "then the edges, with None as 'x' if there are no attributes."
    )
    return f"{'None' if value is None else f'a {type(value).__name__}'}. {way_out}"


def way_to_data(value: object) -> str | None:
    """How to convert another kind of graph, or None if `value` is not one."""
    if isinstance(value, HeteroData):
        return "Convert it with to_homogeneous()."
    is_networkx = any(base.__module__.startswith("networkx") for base in type(value).__mro__)
    return conversion("x", type(value)) if is_networkx else None


def stated_nodes(data: Data) -> int | None:
    """The size of the graph, if something other than `x` and the edges shows it, such as `pos`."""
    is_stated = "num_nodes" in data or (data.x is None and not N_KEYS.isdisjoint(data.keys()))
    return data.num_nodes if is_stated else None


def _parts(data: Data) -> tuple[Any, Any, Any]:
    adjacency = data.adj_t if "adj_t" in data else data.edge_index
    if adjacency is None:
        raise ValueError(f"A graph needs 'edge_index' or 'adj_t', but one is {data}. Add either.")
    return data.x, adjacency, None if "adj_t" in data else data.edge_weight


def _no_attributes(edges: Edges) -> Tensor:
    double = edges.edge_weight is not None and edges.edge_weight.dtype == torch.float64
    dtype = torch.float64 if double else torch.float32
    return edges.edge_index.new_zeros(edges.num_nodes, 0, dtype=dtype)


def _dtype(x: Adjacency) -> torch.dtype:
    return x.dtype if isinstance(x, Tensor) else x.dtype()


def _widened(x: Adjacency) -> Adjacency:
    """Large integers as float64."""
    if _dtype(x) not in WIDE_INTEGERS:
        return x
    values = StoredMatrix.read(x, "x").values if inputs.is_matrix(x) else x
    assert values is not None
    # torch finds no extremes of unsigned types.
    extremes = map(int, torch.aminmax(values.float())) if values.numel() else [0]
    return x.to(torch.float64) if max(map(abs, extremes)) > LARGEST_SINGLE_INTEGER else x


def _read_attributes(x: Adjacency) -> Features:
    width = x.size(1)
    cause, way_out = f"'x' has {width} columns", "Hash them into fewer."
    check_fits_memory(width * BYTES_A_COLUMN, inputs.device_of(x), cause, way_out)
    return read_features(_widened(x), sparsify=True)
