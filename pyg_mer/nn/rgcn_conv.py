"""The relational layer, at a cost that follows the edges and not the nodes times the relations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.typing import SparseTensor

from pyg_mer import compat, inputs
from pyg_mer.devices import is_autocasting
from pyg_mer.inputs import Adjacency
from pyg_mer.linalg.dense import linear
from pyg_mer.nn.message_sum import REDUCTIONS, Aggregator, MessageSum, aggregator
from pyg_mer.sparse import SparseMatrix

# A run of relations has about this many pairs, or one for each node if that is more. So its
# messages take little more memory than the features, and its passes over all nodes are paid for.
RUN_PAIRS = 2**14


class Relations(NamedTuple):
    """A run of relations, by its pairs of a relation and a node that receives along it."""

    aggregate: Aggregator  # [pairs, sources], or [pairs, relations * sources] for nodes without x
    counts: dict[int, int]  # of the pairs of each relation that has any
    to_nodes: SparseMatrix  # [targets, pairs]

    def messages(self, source: Tensor, weights: Sequence[Tensor]) -> Tensor:
        parts = zip(self.aggregate(source).split([*self.counts.values()]), self.counts, strict=True)
        mapped = [_mapped(rows, weights[relation]) for rows, relation in parts]
        return torch.cat(mapped) if len(mapped) > 1 else mapped[0]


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
        options: tuple[Any, ...] = (
            shape,
            self.num_relations,
            type(self.aggr_module),
            x is None,
            type(edge_index),
        )
        runs = self._cache.get(
            "relations", [index, edge_type], (*options, self.weight.dtype),
            lambda *_: self._sort(index, edge_type, shape, x is None, values is not None),
            owner=edge_index,
        )  # fmt: skip
        if not runs:  # Whether an unknown relation is ignored or refused depends on PyG's path.
            return None
        weight = self.weight
        if self.num_bases is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        own = self.bias
        if x is None:  # A node's feature is its id, so its message is a row of the weights.
            if self.root is not None:
                own = self.root if own is None else self.root + own
            return runs[0].to_nodes.multiply(runs[0].aggregate(weight.flatten(0, 1)), own)
        if self.root is not None:
            own = linear(target, self.root.t(), own)
        weights = weight.unbind()
        # Where most nodes receive along most relations, the pairs' rows would be too many to keep.
        again = 2 * sum(run.to_nodes.shape[1] for run in runs) > len(target) * len(weights)
        for run in runs:
            if again and len(runs) > 1:
                messages = checkpoint(run.messages, source, weights, use_reentrant=False)
            else:
                messages = run.messages(source, weights)
            own = run.to_nodes.multiply(messages, own)
        return own

    def _covers(self, x: Any, edge_index: Adjacency) -> bool:
        sides = x if isinstance(x, tuple) else (x,)
        if x is None:
            usual = self.num_blocks is None and not is_autocasting(self.weight.device)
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
            and self._takes(self.weight if x is None else sides[0], edge_index)
        )

    def _sort(
        self, index: Tensor, edge_type: Tensor, shape: tuple[int, int], by_id: bool, is_matrix: bool
    ) -> list[Relations]:
        """The runs of relations, or none if an edge has an unknown one."""
        inputs.check_node_ids(index, shape[::-1])
        targets, columns = max(shape[0], 1), shape[1] * (self.num_relations if by_id else 1)
        keys, order = (edge_type.long() * targets + index[1]).sort(stable=True)
        firsts = torch.arange(self.num_relations + 1, device=keys.device) * targets
        keys, sizes = keys.unique_consecutive(return_counts=True)
        pair_bounds = torch.searchsorted(keys, firsts)
        edge_bounds = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))[pair_bounds].tolist()
        if edge_bounds[-1] - edge_bounds[0] < len(order):
            return []
        bounds, runs, first = pair_bounds.tolist(), [], 0
        for last in range(1, self.num_relations + 1):
            pairs = slice(bounds[first], bounds[last])
            count = pairs.stop - pairs.start
            if last < self.num_relations and (by_id or count < max(RUN_PAIRS, *shape)):
                continue
            edges = order[edge_bounds[first] : edge_bounds[last]]
            source = index[0, edges] + (edge_type[edges].long() * shape[1] if by_id else 0)
            ones, places = self.weight.new_ones(len(edges)), torch.arange(count, device=keys.device)
            gather = SparseMatrix.from_entries(
                torch.repeat_interleave(sizes[pairs]), source.long(), ones, (count, columns)
            )
            counts = {r: n for r in range(first, last) if (n := bounds[r + 1] - bounds[r])}
            to_nodes = keys[pairs] % targets, places, ones[:count].clone(), (shape[0], count)
            runs.append(Relations(
                aggregator(gather, REDUCTIONS[type(self.aggr_module)], is_matrix),
                counts or {first: 0}, SparseMatrix.from_entries(*to_nodes),
            ))  # fmt: skip
            first = last
        return runs


def _mapped(rows: Tensor, matrix: Tensor) -> Tensor:
    """Times one relation's matrix, which may be given as its diagonal blocks."""
    if matrix.dim() == 2:
        return linear(rows, matrix.t())
    return (rows.unflatten(1, matrix.shape[:2]).transpose(0, 1) @ matrix).transpose(0, 1).flatten(1)
