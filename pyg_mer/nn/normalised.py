"""The layers on GCN's matrix `D^-1/2 A D^-1/2`, which is normalised once for each graph."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from pyg_mer import compat, inputs
from pyg_mer.inputs import Adjacency
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.dropout import dropout
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.linear import is_plain_linear, multiply, project
from pyg_mer.nn.message_sum import MessageSum, has_dtype
from pyg_mer.sparse import Features, SparseMatrix, inverse_power
from pyg_mer.sparse.features import densified, without_zeros
from pyg_mer.stored_matrix import StoredMatrix


class Normalised(MessageSum):
    """A subclass writes its formula on the matrix of `_normalised`, for sums of usual features."""

    def _normalised(
        self, x: Any, edge_index: Adjacency, weight: Tensor | None, loops: bool,
        improved: bool = False,
    ) -> tuple[SparseMatrix, Features] | None:  # fmt: skip
        """The matrix and the features, or None if the call is left to PyG's `forward`."""
        if not (
            isinstance(x, Tensor)
            and type(self.aggr_module) is pyg.SumAggregation
            and self._is_usual(x)
            and self._takes(x, edge_index)
            and has_dtype(weight, x)
        ):
            return None

        def normalise() -> tuple[Any, Any]:
            if inputs.is_matrix(edge_index):
                StoredMatrix.read(edge_index, "edge_index").entries()
            found = gcn_norm(edge_index, weight, x.size(0), improved, loops, self.flow, x.dtype)
            return found if isinstance(found, tuple) else (found, None)

        def read(edge_index: Adjacency, weight: Any) -> Any:
            found = self._aggregator(x, edge_index, weight, None)
            return None if found is None else (found[0].matrix, found[1].source)

        if not getattr(self, "normalize", True):
            return read(edge_index, weight)
        if getattr(self, "cached", False):  # PyG keeps the first graph for good.
            return read(*compat.cached_graph(self, edge_index, normalise))
        sides = self._read_sides(x, edge_index)
        if weight is None and not inputs.is_matrix(edge_index):
            graph, _ = self._graph(edge_index, sides, Loops.REPLACE if loops else Loops.KEEP)

            def build() -> SparseMatrix:
                pattern = graph.pattern
                scale = inverse_power(pattern.by_row.ptr.diff().to(x.dtype), 0.5)
                ones = SparseMatrix(pattern, torch.ones_like(pattern.col, dtype=x.dtype))
                return SparseMatrix(pattern, ones.scaled(scale, scale).values, reused=True)

            return graph.derive(("normalised", x.dtype), build), sides.source
        if compat.is_compiling():
            return read(*normalise())
        # How weights and loops combine differs between PyG's formats, so its own function decides.
        parts, form = _contents(edge_index, weight)
        if compat.needs_gradient(*parts):
            return read(*normalise())
        options = form, sides.shape, loops, improved, self.flow, x.dtype, self.fuse, self.aggr
        matrix = self._cache.get(
            "normalised", parts, options, lambda *_: (read(*normalise()) or [None])[0],
            owner=edge_index,
        )  # fmt: skip
        return None if matrix is None else (matrix, sides.source)


def _contents(edge_index: Adjacency, weight: Tensor | None) -> tuple[list[Tensor], object]:
    """The tensors of a graph, and what else tells it from another."""
    if not inputs.is_matrix(edge_index):
        assert weight is not None
        return [inputs.plain_index(edge_index), weight], None
    stored = StoredMatrix.read(edge_index, "edge_index")
    values = [] if stored.values is None else [stored.values]
    return [*stored.indices, *values], (type(edge_index), stored.layout, stored.shape)


class GCNConv(Normalised, pyg.GCNConv):
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        with self._running():
            if found := self._normalised(
                x, edge_index, edge_weight, self.add_self_loops, self.improved
            ):
                return found[0].multiply(project(self.lin, found[1], self._cache), self.bias)
        return super().forward(x, edge_index, edge_weight)


class LGConv(Normalised, pyg.LGConv):
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        with self._running():
            if found := self._normalised(x, edge_index, edge_weight, loops=False):
                return found[0].multiply(densified(found[1]))
        return super().forward(x, edge_index, edge_weight)


class APPNP(Normalised, pyg.APPNP):
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        # PyG's own draws of dropout need its own loop.
        drops = self.training and self.dropout > 0
        with self._running():
            if (self.fast_dropout or not drops) and (
                found := self._normalised(x, edge_index, edge_weight, self.add_self_loops)
            ):
                matrix, out = found[0].times(1 - self.alpha), densified(found[1])
                restart = self.alpha * out
                for _ in range(self.K):
                    # As in PyG, an edge that one step drops stays dropped in the later ones.
                    matrix = dropout(matrix, self.dropout, drops)
                    out = matrix.multiply(out, restart)
                return out
        return super().forward(x, edge_index, edge_weight)


class GCN2Conv(Normalised, pyg.GCN2Conv):
    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        with self._running():
            if found := self._normalised(x, edge_index, edge_weight, self.add_self_loops):
                matrix, x = found[0].times(1 - self.alpha), densified(found[1])
                initial = self.alpha * (
                    x_0 if len(x_0) == matrix.shape[0] else x_0[: matrix.shape[0]]
                )
                if self.weight2 is None:
                    return linear(matrix.multiply(x, initial), self._near_identity(self.weight1))
                initial = linear(initial, self._near_identity(self.weight2))
                return linear(matrix.multiply(x), self._near_identity(self.weight1), initial)
        return super().forward(x, x_0, edge_index, edge_weight)

    def _near_identity(self, weight: Tensor) -> Tensor:
        identity = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
        return identity.lerp(weight.t(), self.beta)


class Polynomial(Normalised):
    """A linear map of a polynomial in the matrix. The map comes first if it narrows the rows."""

    def _coefficients(self) -> list[float]:
        """From the highest power down."""
        raise NotImplementedError

    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        with self._running():
            # With `cached`, PyG keeps the polynomial of its first input, and needs no graph again.
            found = not self.cached and self._normalised(
                x, edge_index, edge_weight, self.add_self_loops
            )
            if found and self.K > 0:
                matrix, features = found
                if is_plain_linear(self.lin, features) and self.out_channels <= x.size(1):
                    out = self._of(matrix, multiply(features, self.lin.weight, None, self._cache))
                    return out if self.lin.bias is None else out + self.lin.bias
                return project(self.lin, self._of(matrix, densified(features)), self._cache)
        return super().forward(x, edge_index, edge_weight)

    def _of(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """By Horner's rule."""
        coefficients = self._coefficients()
        terms = {each: each * x for each in {*coefficients} - {0, 1}} | {1: x}
        out = terms[coefficients[0]] if coefficients[0] else 0 * x
        for coefficient in coefficients[1:]:
            out = matrix.multiply(out, terms.get(coefficient))
        return out


class SGConv(Polynomial, pyg.SGConv):
    def _coefficients(self) -> list[float]:
        return [1.0] + [0.0] * self.K


class SSGConv(Polynomial, pyg.SSGConv):
    def _coefficients(self) -> list[float]:
        return [(1 - self.alpha) / self.K] * self.K + [self.alpha]


class TAGConv(Normalised, pyg.TAGConv):
    def forward(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        with self._running():
            found = self._normalised(x, edge_index, edge_weight, loops=False)
            if found and all(is_plain_linear(lin, found[1]) for lin in self.lins):
                matrix, features = found[0], without_zeros(found[1], self._cache)
                out: Any = None
                for power in reversed(range(len(self.lins))):  # By Horner's rule.
                    bias = None if power else self.bias
                    term = multiply(features, self.lins[power].weight, bias, self._cache)
                    out = term if out is None else matrix.multiply(out, term)
                return out
        return super().forward(x, edge_index, edge_weight)
