"""The kinds of label that a node can carry, and how each is embedded."""

from typing import NamedTuple, Self, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.utils import scatter

from pyg_mer.checks import check_same_device
from pyg_mer.embedding.attributes import divide_rows, row_masses
from pyg_mer.sparse import Features, SparseMatrix


def select_rows(matrix: SparseMatrix, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries of `matrix[rows]` as rows, columns and values, at a cost of their number."""
    ptr, col, _ = matrix.pattern.by_row
    start = ptr[rows].long()
    sizes = ptr[rows + 1] - start
    row = torch.repeat_interleave(sizes)
    position = torch.arange(len(row), device=row.device) + (start - sizes.cumsum(0) + sizes)[row]
    return row, col[position].long(), matrix.values[position]


class Identities(NamedTuple):
    """Each node's own id, if the table has a row for it."""

    ids: Tensor | None  # None for all the table's rows, which saves a copy of it
    counts: Tensor  # the number of labels on each node

    def select(self, nodes: Tensor) -> "Identities":
        return Identities(nodes, self.counts[nodes])

    def embed(self, table: torch.nn.Module) -> Tensor:
        assert isinstance(table, torch.nn.Embedding)
        if self.ids is not None:
            return table(self.ids)
        if table.sparse:
            return table(torch.arange(table.num_embeddings, device=self.counts.device))
        return table.weight


class Words(NamedTuple):
    """A bag of weighted words on each node."""

    shares: Features  # rows of L1 norm 1
    counts: Tensor

    @classmethod
    def read(cls, x: Features, dtype: torch.dtype) -> "Words":
        counts = row_masses(x)
        shares = divide_rows(x, counts)
        if isinstance(shares, SparseMatrix):
            return cls(shares.with_values(shares.values.to(dtype)), counts.to(dtype))
        return cls(shares.to(dtype), counts.to(dtype))

    def select(self, nodes: Tensor) -> "Words":
        if isinstance(self.shares, SparseMatrix):
            shape = (len(nodes), self.shares.shape[1])
            shares = SparseMatrix.from_entries(*select_rows(self.shares, nodes), shape)
            return Words(shares, self.counts[nodes])
        return Words(self.shares[nodes], self.counts[nodes])

    def embed(self, table: torch.nn.Module) -> Tensor:
        assert isinstance(table, torch.nn.Embedding)
        return self.shares @ table.weight


class Encoder(torch.nn.Module):
    """The user's module, then a linear map to the width of one label type."""

    def __init__(self, module: torch.nn.Module, width: int) -> None:
        super().__init__()
        self.module = module
        self.linear = Linear(-1, width, bias=False, weight_initializer="glorot")

    def train(self, mode: bool = True) -> Self:
        """A frozen module stays in evaluation mode, or its running statistics would move."""
        super().train(mode)
        learning = [parameter.requires_grad for parameter in self.module.parameters()]
        if learning and not any(learning):
            self.module.eval()
        return self

    def forward(self, values: Tensor) -> Tensor:
        encoded = self.module(values)
        return self.linear(encoded.reshape(len(encoded), -1).to(self.linear.weight.dtype))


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
        owner, position, _ = select_rows(self.shares, nodes)
        return Encoded.read(self.values[position], owner, len(nodes), self.counts.dtype)

    def embed(self, encoder: torch.nn.Module) -> Tensor:
        assert isinstance(encoder, Encoder)
        if len(self.values) == 0:
            return self.counts.new_zeros(len(self.counts), encoder.linear.out_channels)
        # In training, splitting would save no memory and would change batch statistics.
        blocks = [self.values] if encoder.training else self.values.split(4096)
        return self.shares @ torch.cat([encoder(block) for block in blocks])


LabelType: TypeAlias = Identities | Words | Encoded
Input: TypeAlias = Tensor | tuple[Tensor, Tensor]


def read_input(
    name: str, given: Input, num_nodes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Checks one entry of `inputs`, and returns its rows and the node that owns each."""
    name = f"inputs[{name!r}]"
    parts = given if isinstance(given, tuple | list) else (given,)
    if len(parts) not in (1, 2) or not all(
        isinstance(part, Tensor) and part.dim() > 0 and part.layout == torch.strided
        for part in parts
    ):
        raise TypeError(
            f"'{name}' must be a dense tensor or a pair of them, (values, nodes), but is a "
            f"{type(given).__name__}. Convert it with torch.as_tensor or to_dense."
        )
    for part in parts:
        check_same_device(name, part.device, "edge_index", device)
    values = parts[0].detach()
    owner = parts[1] if len(parts) == 2 else torch.arange(num_nodes, device=device)
    if owner.dim() != 1 or owner.dtype not in (torch.int32, torch.int64):
        raise TypeError(
            f"The nodes of '{name}' must be a vector of ids, but are {owner.dtype} of shape "
            f"{list(owner.shape)}. Convert a mask with nonzero()."
        )
    if len(values) != len(owner):
        raise ValueError(
            f"'{name}' has {len(values)} rows for {len(owner)} nodes. "
            "Give one row a node, or a pair (values, nodes) that names each row's node."
        )
    if len(outside := owner[(owner < 0) | (owner >= num_nodes)]):
        raise IndexError(
            f"'{name}' names node {int(outside[0])}, but there are {num_nodes} nodes. "
            "Number the nodes from 0."
        )
    if not values.isfinite().all():
        raise ValueError(f"'{name}' holds NaN or infinite values. Leave those rows out.")
    return values, owner.long()
