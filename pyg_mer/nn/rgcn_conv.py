"""The relational layer, at a cost that follows the edges and not the nodes times the relations."""

from typing import Any, NamedTuple

import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_mer import compat, inputs
from pyg_mer.inputs import Adjacency
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.message_sum import REDUCTIONS, Aggregator, MessageSum, aggregator
from pyg_mer.sparse import SparseMatrix


class Relations(NamedTuple):
    """A graph by its pairs of a relation and a node that receives along it, sorted by relation."""

    aggregate: Aggregator  # [pairs, sources], or [pairs, relations * sources] for nodes without x
    counts: list[int]  # of each relation's pairs
    to_nodes: SparseMatrix  # [targets, pairs]


class RGCNConv(MessageSum, pyg.RGCNConv):
    weighted = False

    def propagate(self, edge_index: Any, size: Any = None, **arguments: Any) -> Tensor:
        if arguments.get("edge_type_ptr") is None:
            return super().propagate(edge_index, size, **arguments)
        return super(MessageSum, self).propagate(edge_index, size, **arguments)

    def forward(self, x: Any, edge_index: Adjacency, edge_type: Tensor | None = None) -> Tensor:
        with self._running():
            out = self._by_pairs(x, edge_index, edge_type)
        return super().forward(x, edge_index, edge_type) if out is None else out

    def _by_pairs(self, x: Any, edge_index: Adjacency, edge_type: Tensor | None) -> Tensor | None:
        source, target = x if isinstance(x, tuple) else (x, x)
        if not self._covers(x, edge_index):
            return None
        index, values = inputs.unpack(edge_index, None)
        edge_type = values if isinstance(edge_index, SparseTensor) else edge_type
        if edge_type is None or edge_type.shape != index.shape[1:]:
            return None
        shape = (self.in_channels_l,) * 2 if x is None else (len(target), len(source))
        options = shape, self.num_relations, type(self.aggr_module), x is None, type(edge_index)
        relations = self._cache.get(
            "relations", [index, edge_type], (*options, self.weight.dtype),
            lambda *_: self._sort(index, edge_type, shape, x is None, values is not None),
            owner=edge_index,
        )  # fmt: skip
        weight = self.weight
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        own = self.bias
        if x is None:  # A node's feature is its id, so its message is a row of the weights.
            if self.root is not None:
                own = self.root if own is None else self.root + own
            return relations.to_nodes.multiply(relations.aggregate(weight.flatten(0, 1)), own)
        if self.root is not None:
            own = linear(target, self.root.t(), own)
        parts = zip(relations.aggregate(source).split(relations.counts), weight, strict=True)
        mapped = [_mapped(rows, matrix) for rows, matrix in parts if len(rows)]
        return relations.to_nodes.multiply(
            torch.cat(mapped) if mapped else _mapped(source[:0], weight[0]), own
        )

    def _covers(self, x: Any, edge_index: Adjacency) -> bool:
        sides = x if isinstance(x, tuple) else (x,)
        if x is None:
            usual = self.num_blocks is None and not torch.is_autocast_enabled(
                self.weight.device.type
            )
        else:
            usual = self._is_usual(x) and all(
                each is not None
                and each.layout == torch.strided
                and each.dtype == self.weight.dtype
                for each in sides
            )
        # With pyg-lib, PyG may aggregate over all relations at once, which differs but for sums.
        ambiguous = (
            torch_geometric.typing.WITH_SEGMM and type(self.aggr_module) is not pyg.SumAggregation
        )
        return (
            usual
            and not (ambiguous or compat.is_compiling())
            and self.flow == "source_to_target"
            and self.weight.dtype in (torch.float32, torch.float64)
            and (isinstance(edge_index, SparseTensor) or not inputs.is_matrix(edge_index))
            and self._takes(self.weight if x is None else sides[0])
        )

    def _sort(
        self, index: Tensor, edge_type: Tensor, shape: tuple[int, int], by_id: bool, is_matrix: bool
    ) -> Relations:
        inputs.check_node_ids(index, shape[::-1])
        known = (edge_type >= 0) & (edge_type < self.num_relations)  # PyG leaves the others out.
        (source, target), relation = index[:, known].long(), edge_type[known].long()
        keys, pair = (relation * shape[0] + target).unique(return_inverse=True)
        columns = shape[1] * (self.num_relations if by_id else 1)
        ones = self.weight.new_ones(len(pair))
        gather = SparseMatrix.from_entries(
            pair, source + relation * shape[1] if by_id else source, ones, (len(keys), columns)
        )
        places = torch.arange(len(keys), device=keys.device)
        to_nodes = SparseMatrix.from_entries(
            keys % max(shape[0], 1), places, ones[: len(keys)], (shape[0], len(keys))
        )
        counts = (keys // max(shape[0], 1)).bincount(minlength=self.num_relations).tolist()
        return Relations(
            aggregator(gather, REDUCTIONS[type(self.aggr_module)], is_matrix), counts, to_nodes
        )


def _mapped(rows: Tensor, matrix: Tensor) -> Tensor:
    """Times one relation's matrix, which may be given as its diagonal blocks."""
    if matrix.dim() == 2:
        return linear(rows, matrix.t())
    return (rows.unflatten(1, matrix.shape[:2]).transpose(0, 1) @ matrix).transpose(0, 1).flatten(1)
