"""The Deep Graph Infomax baseline: PyG's model with the published one-layer encoder."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.nn import DeepGraphInfomax, GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_undirected

from pyg_mer.embedding.attributes import read_attributes
from pyg_mer.sparse import SparseMatrix

EPOCHS = 150


class Encoder(torch.nn.Module):
    """`GCNConv` and `PReLU`. With `sparse`, the same function on this package's products."""

    def __init__(self, in_channels: int, width: int, sparse: bool) -> None:
        super().__init__()
        self.conv = GCNConv(in_channels, width, normalize=False)
        self.activation = torch.nn.PReLU(width)
        self.sparse = sparse

    def prepare(self, data: Data) -> tuple:
        x, size = normalize(data.x), data.num_nodes
        edges = gcn_norm(to_undirected(data.edge_index), num_nodes=size)
        if self.sparse:
            x, edges = (
                read_attributes(x),
                SparseMatrix.from_entries(*edges[0], edges[1], (size,) * 2),
            )
        return x, edges, slice(None)

    def forward(self, x: Tensor, edges: tuple | SparseMatrix, order: Tensor | slice) -> Tensor:
        if self.sparse:
            return self.activation(edges @ (x @ self.conv.lin.weight.T)[order] + self.conv.bias)
        return self.activation(self.conv(x[order], *edges))

    @torch.no_grad()
    def embed(self, data: Data) -> Tensor:
        return self(*self.prepare(data))


def train(data: Data, *, sparse: bool = True) -> Iterator[Encoder]:
    """Yields the encoder after every epoch, without end."""
    width = 512 if data.num_nodes < 10_000 else 256  # as published for PubMed
    encoder = Encoder(data.num_features, width, sparse)
    model = DeepGraphInfomax(
        width,
        encoder,
        summary=lambda z, *_: z.mean(0).sigmoid(),
        corruption=lambda x, edges, _: (x, edges, torch.randperm(x.size(0), device=x.device)),
    ).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001, fused=True)
    graph = encoder.prepare(data)
    while True:
        optimizer.zero_grad()
        model.loss(*model(*graph)).backward()
        optimizer.step()
        yield encoder
