"""A graph as the forms with attributes see it."""

from collections.abc import Iterator
from functools import cached_property

from torch import Tensor

from pyg_mer.embedding.graph import InputGraph
from pyg_mer.linalg.dense import full_product, inner_products
from pyg_mer.sparse import Features, SparseMatrix

# What is as wide as the output is computed for this many nodes at a time.
BLOCK_ROWS = 2**17


class Centered:
    """A graph in fitted units, whose rows are `x - mean`. That difference is never formed."""

    def __init__(self, graph: InputGraph, x: Features, mean: Tensor, edge_unit: Tensor) -> None:
        self.graph = graph
        self.x = x
        self.mean = mean.to(x.device, x.dtype)
        self.edge_unit = edge_unit

    @cached_property
    def adjacency(self) -> SparseMatrix:
        return self.graph.adjacency_in(self.edge_unit, self.x.dtype)

    def times(self, matrix: Tensor) -> Tensor:
        matrix = matrix.to(self.x.dtype)
        shift = full_product(-self.mean[None], matrix)[0]
        if isinstance(self.x, SparseMatrix):
            return self.x.multiply(matrix, add=shift)
        return full_product(self.x, matrix).add_(shift)

    def blocks_times(self, matrix: Tensor) -> Iterator[Tensor]:
        """The rows of `times`, a block at a time."""
        blocks = self.x.split(BLOCK_ROWS) if self.x.shape[0] > BLOCK_ROWS else [self.x]
        return (Centered(self.graph, x, self.mean, self.edge_unit).times(matrix) for x in blocks)

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """The mean's share is left out. It cancels over all graphs, as `matrix` is centred too."""
        if isinstance(self.x, SparseMatrix):
            return self._transposed @ matrix
        return inner_products(self.x, matrix)

    @cached_property
    def _transposed(self) -> SparseMatrix:
        assert isinstance(self.x, SparseMatrix)
        return self.x.t()
