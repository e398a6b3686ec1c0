"""One graph as both models take it: tensors or a `Data` object, with attributes or without."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import N_KEYS

from pyg_mer import inputs
from pyg_mer.checks import check_count, check_same_device
from pyg_mer.embedding.attributes import as_sparse, column_sums, is_bag
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges
from pyg_mer.limits import MAX_INDEX, check_fits_memory
from pyg_mer.sparse import Features, SparseMatrix, read_features
from pyg_mer.sparse.backends import backend

# A column's sums, weight and offset, and its place in the transposed structure.
BYTES_A_COLUMN = 64


class InputGraph:
    """Checked attributes and edges. Most passes of a fit never need the adjacency matrix."""

    def __init__(self, x: Features, edges: Edges) -> None:
        self.x = x  # without columns if there are no attributes
        self.edges = edges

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


def read_graph(
    x: Any,
    edge_index: Adjacency | None = None,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    fewest_nodes: int = 0,
    device: torch.device | None = None,
) -> InputGraph:
    """The graph has at least `fewest_nodes`, even if its edges name fewer."""
    if isinstance(x, Data):
        if edge_index is not None or edge_weight is not None:
            raise TypeError("A Data object brings its own edges. Pass it without 'edge_index'.")
        num_nodes = stated_nodes(x) if num_nodes is None else num_nodes
        x, edge_index, edge_weight = _parts(x, device)
    if edge_index is None:
        raise TypeError("'edge_index' is missing. Pass it with 'x', or pass a Data object alone.")
    if num_nodes is not None:
        check_count("num_nodes", num_nodes, minimum=fewest_nodes)
    if x is None:
        edges = inputs.read_edges(edge_index, edge_weight, num_nodes)
        if num_nodes is None and edges.num_nodes < fewest_nodes:
            edges = inputs.read_edges(edge_index, edge_weight, fewest_nodes)
        return InputGraph(_no_attributes(edges), edges)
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
    return InputGraph(_read_attributes(x), edges)


def stated_nodes(data: Data) -> int | None:
    """The size of the graph, if something other than `x` and the edges shows it, such as `pos`."""
    is_stated = "num_nodes" in data or (data.x is None and not N_KEYS.isdisjoint(data.keys()))
    return data.num_nodes if is_stated else None


def _parts(data: Data, device: torch.device | None) -> list[Any]:
    adjacency = data.adj_t if "adj_t" in data else data.edge_index
    if adjacency is None:
        raise ValueError(f"A graph needs 'edge_index' or 'adj_t', but one is {data}. Add either.")
    parts = (data.x, adjacency, None if "adj_t" in data else data.edge_weight)
    # Not `data.to`, which moves the caller's own object.
    return [part if part is None or device is None else part.to(device) for part in parts]


def _no_attributes(edges: Edges) -> Tensor:
    double = edges.edge_weight is not None and edges.edge_weight.dtype == torch.float64
    dtype = torch.float64 if double else torch.float32
    return edges.edge_index.new_zeros(edges.num_nodes, 0, dtype=dtype)


def _read_attributes(x: Adjacency) -> Features:
    width = x.size(1)
    cause, way_out = f"'x' has {width} columns", "Hash them into fewer."
    check_fits_memory(width * BYTES_A_COLUMN, inputs.device_of(x), cause, way_out)
    features = read_features(x, sparsify=True)
    if isinstance(features, SparseMatrix):
        return features
    count = backend(features).mark_nonzeros(features)[1]
    return as_sparse(features) if is_bag(len(features), width, count) else features
