"""One graph as both models take it: tensors or a `Data` object, with attributes or without."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from pyg_mer import inputs
from pyg_mer.checks import as_count, check_same_device, conversion
from pyg_mer.embedding.attributes import as_sparse, column_sums, entries, in_dtype, row_blocks
from pyg_mer.embedding.sides import (
    ONE_SET,
    absent_rows,
    stated_sides,
    with_unknown_rows,
)
from pyg_mer.embedding.tables import Schema, read_table
from pyg_mer.frames import Column, check_row_order, is_pandas
from pyg_mer.graph.sides import joined_edges
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges
from pyg_mer.kernels import precision
from pyg_mer.limits import MAX_INDEX, check_fits_memory
from pyg_mer.sparse import Features, SparseMatrix, read_features
from pyg_mer.stored_matrix import StoredMatrix

if TYPE_CHECKING:
    import pandas

# A column's sums, weight and offset, and its place in the transposed structure.
BYTES_A_COLUMN = 96
# Beyond this an integer column, such as a time, may vary by less than float32 can resolve.
LARGEST_SINGLE_INTEGER = 2**12
WIDE_INTEGERS = (torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64)

Vector: TypeAlias = Tensor | np.ndarray
Matrix: TypeAlias = Adjacency | np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix
# The schema of a model that was fitted on a table, "array" after any other fit, and else None.
Fitted: TypeAlias = Schema | Literal["array"] | None
Attributes: TypeAlias = "Matrix | pandas.DataFrame | Data | None"


class InputGraph:
    """Checked attributes and edges. Most passes of a fit never need the adjacency matrix."""

    def __init__(
        self, x: Features, edges: Edges, output_dtype: torch.dtype, dtype: torch.dtype | None = None
    ) -> None:
        self.x = x  # NaN is unknown. It has no columns if there are no attributes.
        self.edges = edges
        self.output_dtype = output_dtype  # Large integers make `x` wider than this.
        self.dtype = dtype or x.dtype  # of the attributes once their units are removed
        self.table: dict[str, Column] | None = None  # until a schema has encoded it as `x`
        self.schema: Schema | None = None
        self.sides: tuple[int, int] | None = None
        self.kept: dict[str, Any] = {}  # what a fit has computed and the embedding needs again
        self._sparse: tuple[Tensor, SparseMatrix] | None = None

    @property
    def num_nodes(self) -> int:
        return self.edges.num_nodes

    @cached_property
    def given_adjacency(self) -> SparseMatrix:
        """In the caller's unit, which may be beyond the range of the attributes' dtype."""
        weight, dtype = self.edges.edge_weight, self.dtype
        wide = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
        return undirected_adjacency(self.edges, wide)

    def adjacency_in(self, unit: Tensor, dtype: torch.dtype) -> SparseMatrix:
        """In the model's unit. To save memory, this takes the place of `given_adjacency`."""
        if "adjacency" not in self.kept:
            self.kept["adjacency"] = _divided(self.given_adjacency, unit, dtype)
            del self.given_adjacency
        return in_dtype(self.kept["adjacency"], dtype)

    def relative_adjacency(self, dtype: torch.dtype) -> SparseMatrix:
        """For means over the neighbours, which any unit serves."""
        given = self.given_adjacency
        return (
            _divided(given, given.values.max(), dtype)
            if len(given.values)
            else in_dtype(given, dtype)
        )

    def with_attributes(self, x: Features) -> "InputGraph":
        other = InputGraph(x, self.edges, self.output_dtype, self.dtype)
        other.sides, other.given_adjacency = self.sides, self.given_adjacency
        return other

    def encode(self, schema: Schema | None) -> "InputGraph":
        """Turns the table, if there is one, into attributes."""
        if schema is not None and self.table is not None:
            self.x, self.schema, self.table = schema.encode(self), schema, None
        return self

    @cached_property
    def has_gaps(self) -> bool:
        return entries(self.x).numel() > 0 and bool(entries(self.x).max().isnan())

    def as_sparse(self, needed: Tensor) -> SparseMatrix:
        """The attributes, with the entries of at least the columns of this mask."""
        if self._sparse is None or (needed & ~self._sparse[0]).any():
            self._sparse = needed, as_sparse(self.x, needed)
        return self._sparse[1]

    def nonzeros(self, needed: Tensor) -> SparseMatrix:
        """The same, with 0 in the gaps."""
        x = self.as_sparse(needed)
        return x.with_values(x.values.nan_to_num()) if self.has_gaps else x

    @cached_property
    def frequency(self) -> Tensor:
        """The number of entries in each column that are neither 0 nor NaN."""
        x = self.x
        if self.has_gaps:
            return column_sums(x, lambda values: values.nan_to_num().sign_().abs_())
        if isinstance(x, Tensor):  # The blocks are short enough to be counted exactly in float32.
            counts = (rows.sign().abs_().sum(0) for rows in row_blocks(x))
            return sum(counts, x.new_zeros(x.size(1), dtype=torch.float64))
        return column_sums(x, lambda values: values.sign().abs_())

    @property
    def gap_counts(self) -> Tensor:
        if not self.has_gaps:
            return torch.zeros_like(self.frequency)
        return column_sums(self.x, torch.isnan)

    def check_width(self, expected: int, reason: str) -> None:
        width = self.x.shape[1] if self.table is None else len(self.table)
        if width != expected:
            found = f"has {width} columns" if width else "is None or empty"
            way_out = "Give every graph the same attributes" if expected else "Pass None as 'x'"
            raise ValueError(
                f"'x' {found} but {reason} {expected}. {way_out}, or make a model for this graph."
            )


def _divided(given: SparseMatrix, unit: Tensor, dtype: torch.dtype) -> SparseMatrix:
    values = (given.values / unit.to(given.device)).to(dtype)
    # A Gaussian kernel gives outliers weights so faint that volume / degree would overflow.
    return given.with_values(values.clamp_(min=torch.finfo(dtype).tiny * 2 * MAX_INDEX))


def read_input(
    x: Any,
    edge_index: Any = None,
    edge_weight: Any = None,
    num_nodes: int | None = None,
    *,
    fewest_nodes: int = 0,
    device: torch.device | None = None,
    fitted: Fitted = None,
    had_sides: bool | None = None,
) -> InputGraph:
    """The graph has at least `fewest_nodes`, even if its edges name fewer.

    A table is encoded by the `fitted` schema, and without one it awaits `encode`.
    `had_sides` says whether the fit saw two sets of nodes, for a model that is tied to its nodes.
    """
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
    x = _as_attributes(x, fitted)
    parts = x, *inputs.as_graph(edge_index, edge_weight)
    # Not `data.to`, which moves the caller's own object.
    x, edge_index, edge_weight = (
        p if p is None or device is None or is_pandas(p, "DataFrame") else p.to(device)
        for p in parts
    )
    if num_nodes is not None:
        num_nodes = as_count("num_nodes", num_nodes, minimum=fewest_nodes)
    rows = None if x is None else len(x) if is_pandas(x, "DataFrame") else x.size(0)
    absent, sides = (0, 0), stated_sides(edge_index, rows, num_nodes or fewest_nodes, had_sides)
    if sides is not None:
        edges = joined_edges(edge_index, edge_weight, sides)
        absent = absent if rows is None else absent_rows(rows, sides)
        if num_nodes not in (None, sum(sides)) or sum(sides) < fewest_nodes:
            raise ValueError(
                f"'edge_index' has {sides[0]} sources and {sides[1]} targets, but 'num_nodes' is "
                f"{num_nodes or fewest_nodes}. Count the nodes of both sides. {ONE_SET}"
            )
    elif rows is None:
        edges = inputs.read_edges(edge_index, edge_weight, num_nodes)
        if num_nodes is None and edges.num_nodes < fewest_nodes:
            edges = inputs.read_edges(edge_index, edge_weight, fewest_nodes)
    else:
        expected = max(rows, fewest_nodes) if num_nodes is None else num_nodes
        if rows != expected:
            raise ValueError(
                f"'x' has {rows} rows but 'num_nodes' is {expected}. Give every node one row, "
                "and append unseen nodes only after training."
            )
        edges = inputs.read_edges(edge_index, edge_weight, rows)
    graph = _with_attributes(x, edges, absent, fitted, "edge_index")
    graph.sides = sides
    return graph.encode(fitted if isinstance(fitted, Schema) else None)


def on_adjacency(x: Any, adjacency: SparseMatrix) -> InputGraph:
    """For a graph that is checked and undirected already, and has a node for each row of `y`."""
    x, size = _as_attributes(x, None), adjacency.shape[0]
    if (rows := len(x) if is_pandas(x, "DataFrame") else x.size(0)) != size:
        raise ValueError(f"'x' has {rows} rows but 'y' has {size}. Give every node one row.")
    no_edges = Edges(adjacency.pattern.col.new_empty(2, 0), None, size)
    graph = _with_attributes(x, no_edges, (0, 0), None, "y")
    graph.given_adjacency = in_dtype(adjacency, torch.promote_types(graph.dtype, adjacency.dtype))
    return graph


def _as_attributes(x: Any, fitted: Fitted) -> Any:
    """A DataFrame, a matrix of torch, or None."""
    check_row_order(x=x)
    x = x.to_frame() if is_pandas(x, "Series") else x
    if isinstance(fitted, Schema) and not is_pandas(x, "DataFrame"):
        raise TypeError(
            f"'x' is {'None' if x is None else f'a {type(x).__name__}'}, but the model was fitted "
            f"on a table. Pass a DataFrame with the columns {list(fitted.kinds)}."
        )
    if is_pandas(x, "DataFrame") and fitted != "array" and len(x.columns):
        return x
    x = inputs.as_tensor("x", x)
    if x is not None and not inputs.is_matrix(x):
        inputs.check_dense_features(x, batched=False)
    return x


def _with_attributes(
    x: Any, edges: Edges, absent: tuple[int, int], fitted: Fitted, other: str
) -> InputGraph:
    """`absent` counts the nodes before and after those of `x`. `other` decides the device."""
    if x is None:
        x = _no_attributes(edges)
        return InputGraph(x, edges, x.dtype)
    if is_pandas(x, "DataFrame"):
        graph = InputGraph(_no_attributes(edges), edges, torch.float32, torch.float32)
        table = read_table(x, fitted.kinds if isinstance(fitted, Schema) else None)
        graph.table = {
            name: column._replace(values=np.pad(column.values, absent, constant_values=np.nan))
            if any(absent)
            else column
            for name, column in table.items()
        }
        return graph
    check_same_device("x", inputs.device_of(x), other, edges.edge_index.device)
    return InputGraph(with_unknown_rows(_read_attributes(x), *absent), edges, precision(_dtype(x)))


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
    x = _joined_tables(data) if isinstance(data, Batch) and isinstance(data.x, list) else data.x
    return x, adjacency, None if "adj_t" in data else data.edge_weight


def _joined_tables(batch: Any) -> Any:
    """PyG lists the tables of a batch, and cannot tell the size of a graph from its table."""
    if not all(is_pandas(each, "DataFrame", "Series") for each in batch.x):
        return batch.x
    if "ptr" not in batch or batch.ptr.diff().tolist() != list(map(len, batch.x)):
        raise ValueError(
            "The graphs of a batch do not have the sizes of their tables, which PyG does not "
            "read. Make each with Data(table, edge_index, num_nodes=len(table))."
        )
    import pandas

    for table in batch.x:
        check_row_order(x=table)
    return pandas.concat(batch.x, ignore_index=True)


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
    return read_features(_widened(x), sparsify=True, gaps=True)
