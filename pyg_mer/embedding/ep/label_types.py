"""The kinds of label that a node can carry, and how each is embedded."""

from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_mer.embedding.attributes import as_dense, in_dtype, select_columns
from pyg_mer.embedding.ep.embedders import Encoder
from pyg_mer.embedding.graph import InputGraph
from pyg_mer.embedding.units import ColumnUnits
from pyg_mer.linalg.dense import linear
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.features import SPARSE_DENSITY
from pyg_mer.sparse.rows import RowSelection


class Identities(NamedTuple):
    """Each node's own id, if the table has a row for it."""

    ids: Tensor | None  # None for all the table's rows, which saves a copy of it
    counts: Tensor  # the number of labels on each node

    def select(self, nodes: Tensor) -> "Identities":
        return Identities(nodes, self.counts.index_select(0, nodes))

    def embed(self, table: torch.nn.Module) -> Tensor:
        assert isinstance(table, torch.nn.Embedding)
        if self.ids is not None:
            return table(self.ids)
        if table.sparse:
            return table(torch.arange(table.num_embeddings, device=self.counts.device))
        return table.weight


class Words(NamedTuple):
    """The columns of `x`: the proportions of each node's words, and its measurements."""

    shares: Features
    counts: Tensor

    @classmethod
    def read(
        cls, graph: InputGraph, units: ColumnUnits, sets: bool, sparingly: bool, dtype: torch.dtype
    ) -> "Words":
        shares, counts = units.apply(graph, order=1, sets=sets, sparingly=sparingly)
        if len(units.word_share):
            # All measurements together are one label.
            counts = counts * units.word_share.max() + (1 - units.word_share.min())
        return cls(in_dtype(shares, dtype), counts.to(dtype))

    def for_training(self, columns: Tensor | None) -> "Words":
        """Only the columns of a mask, in the form whose products are the faster."""
        shares = self.shares if columns is None else select_columns(self.shares, columns)
        if isinstance(shares, SparseMatrix):
            crowded = len(shares.values) >= SPARSE_DENSITY * shares.shape[0] * shares.shape[1]
            shares = as_dense(shares) if crowded else shares.for_training()
        return Words(shares, self.counts)

    def select(self, nodes: Tensor) -> "Words":
        return Words(self.shares.index_select(0, nodes), self.counts.index_select(0, nodes))

    def embed(self, table: torch.nn.Module) -> Tensor:
        assert isinstance(table, torch.nn.Embedding)
        weight, width = table.weight.to(self.shares.dtype), self.shares.shape[1]
        weight = weight[:width] if len(weight) > width else weight  # A table's ids get no column.
        if isinstance(self.shares, SparseMatrix):
            return self.shares @ weight
        return linear(self.shares, weight.T)


class Encoded(NamedTuple):
    """Inputs to an encoder, any number of them on each node."""

    values: Tensor
    shares: SparseMatrix  # [nodes, inputs]
    counts: Tensor

    @classmethod
    def read(cls, values: Tensor, owner: Tensor, num_nodes: int, dtype: torch.dtype) -> "Encoded":
        counts = scatter(torch.ones_like(owner, dtype=dtype), owner, dim_size=num_nodes)
        position = torch.arange(len(owner), device=owner.device)
        shape = (num_nodes, len(owner))
        return cls(
            values, SparseMatrix.from_entries(owner, position, 1 / counts[owner], shape), counts
        )

    def select(self, nodes: Tensor) -> "Encoded":
        chosen = RowSelection.of(self.shares.pattern, nodes)
        values = self.values[self.shares.pattern.col[chosen.position]]
        return Encoded.read(values, chosen.row.long(), len(nodes), self.counts.dtype)

    def embed(self, encoder: torch.nn.Module) -> Tensor:
        assert isinstance(encoder, Encoder)
        if len(self.values) == 0:
            return self.counts.new_zeros(len(self.counts), encoder.linear.out_channels)
        # In training, splitting would save no memory and would change batch statistics.
        blocks = [self.values] if encoder.training else self.values.split(4096)
        return self.shares @ torch.cat([encoder(block) for block in blocks]).to(self.shares.dtype)


LabelType: TypeAlias = Identities | Words | Encoded
