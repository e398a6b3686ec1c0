"""The graphs of one fit: a single graph, a stream of them, or a shard on each of several ranks."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, distributed
from torch_geometric.data import Data, Dataset

from pyg_mer.checks import check_same_device
from pyg_mer.embedding.attributes import check_width, read_attributes
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, Edges, read_edges
from pyg_mer.sparse import Features, SparseMatrix


class AttributedGraph:
    """Checked attributes and edges. Most passes of a fit never need the adjacency matrix."""

    def __init__(self, x: Features, edges: Edges) -> None:
        self.x = x
        self.edges = edges

    @classmethod
    def read(
        cls, x: Any, edge_index: Adjacency | None, edge_weight: Tensor | None
    ) -> "AttributedGraph":
        attributes = read_attributes(x)
        if attributes.shape[1] == 0:
            raise ValueError("'x' has no columns. Use EmbeddingPropagation without attributes.")
        edges = read_edges(edge_index, edge_weight, attributes.shape[0])
        check_same_device("x", attributes.device, "edge_index", edges.edge_index.device)
        return cls(attributes, edges)

    @cached_property
    def adjacency(self) -> SparseMatrix:
        return undirected_adjacency(self.edges, self.x.dtype)

    @cached_property
    def x_transposed(self) -> Features:
        return self.x.transposed() if isinstance(self.x, SparseMatrix) else self.x.T


def read_data(data: object, device: torch.device | None = None) -> AttributedGraph:
    if not isinstance(data, Data):
        raise TypeError(
            f"'x' must yield PyG Data objects, but yields a {type(data).__name__}. "
            "Pass a PyG data set or DataLoader, or one graph as tensors."
        )
    adjacency = data.adj_t if "adj_t" in data else data.edge_index
    if data.x is None or adjacency is None:
        raise ValueError(
            f"Every graph needs 'x' and 'edge_index' or 'adj_t', but one is {data}. "
            "Use EmbeddingPropagation for a graph without attributes."
        )
    parts = (data.x, adjacency, None if "adj_t" in data else data.edge_weight)
    # Not `data.to`, which moves the caller's own object.
    return AttributedGraph.read(
        *(p if p is None or device is None else p.to(device) for p in parts)
    )


class Graphs:
    """Adds up quantities over graphs and ranks. A stream is read afresh for every sum."""

    def __init__(
        self,
        source: Any,
        edge_index: Adjacency | None,
        edge_weight: Tensor | None,
        stream_device: torch.device,
        group: "distributed.ProcessGroup | None",
    ) -> None:
        self.group = group
        self.held: AttributedGraph | None = None
        self.stream: Iterable[Data] = ()
        self.prepare: Callable[[Features], Features] = lambda x: x
        if edge_index is None and (edge_weight is not None or isinstance(source, Adjacency)):
            raise TypeError(
                "'edge_index' is missing. Pass it with 'x', or pass a Data object alone."
            )
        if getattr(source, "drop_last", False):
            raise ValueError(
                "The loader has drop_last=True, but every pass needs all graphs. Turn it off."
            )
        if edge_index is not None:
            self.held = AttributedGraph.read(source, edge_index, edge_weight)
        elif isinstance(source, Data):
            self.held = read_data(source)
        elif isinstance(source, Iterable | Dataset) and not isinstance(source, Iterator):
            self.stream = source
        else:
            raise TypeError(
                f"Without 'edge_index', 'x' must be graphs that can be read several times, but is "
                f"a {type(source).__name__}. Pass a list, a PyG data set or a DataLoader."
            )
        self.device = stream_device if self.held is None else self.held.x.device
        self.width = self._common_width()

    def _common_width(self) -> int:
        first = self.held or next(map(read_data, self.stream), None)
        widths = [0 if first is None else first.x.shape[1]]
        if self.group is not None:
            own, widths = widths[0], [0] * distributed.get_world_size(self.group)
            distributed.all_gather_object(widths, own, self.group)
        distinct = set(widths) - {0}
        if not distinct:
            raise ValueError("'x' holds no graphs. Pass at least one.")
        if len(distinct) > 1:
            raise ValueError(
                f"'x' has {widths} columns on the ranks. Give every graph the same attributes."
            )
        return distinct.pop()

    def __iter__(self) -> Iterator[AttributedGraph]:
        if self.held is not None:
            yield self.held
        for data in self.stream:
            graph = read_data(data, self.device)
            check_width(graph.x, self.width, "the first graph has")
            yield AttributedGraph(self.prepare(graph.x), graph.edges)

    def prepare_with(self, prepare: Callable[[Features], Features]) -> None:
        """Makes every later pass see `prepare(x)` in place of `x`."""
        self.prepare = prepare
        if self.held is not None:
            self.held = AttributedGraph(prepare(self.held.x), self.held.edges)

    def sum(self, measure: Callable[[AttributedGraph], Tensor], *shape: int) -> Tensor:
        """One pass. The float64 result is the same on every rank."""
        total = torch.zeros(shape, dtype=torch.float64, device=self.device)
        for graph in self:
            total += measure(graph)
        if self.group is not None:
            distributed.all_reduce(total, group=self.group)
        return total

    def agree(self, matrix: Tensor) -> Tensor:
        """The first rank's `matrix`: unlike machines may choose unlike eigenvectors."""
        matrix = matrix.contiguous()
        if self.group is not None:
            distributed.broadcast(matrix, group=self.group, group_src=0)
        return matrix
