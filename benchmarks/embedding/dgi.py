"""The Deep Graph Infomax baseline: PyG's model with the published encoders."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import dropout, normalize
from torch_geometric.data import Data
from torch_geometric.nn import DeepGraphInfomax, GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_undirected

from pyg_mer import SERWConv
from pyg_mer.sparse import SparseMatrix, read_features

WIDTH = 512


def summary(z: Tensor, *_: object) -> Tensor:
    return z.mean(0).sigmoid()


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
                read_features(x, sparsify=True),
                SparseMatrix.from_entries(*edges[0], edges[1], (size,) * 2),
            )
        return x, edges, slice(None)

    def project(self, x: Tensor) -> Tensor:
        """Shuffling commutes with the weights, so true and corrupted nodes share this product."""
        return x @ self.conv.lin.weight.T if self.sparse else x

    def forward(self, x: Tensor, edges: tuple | SparseMatrix, order: Tensor | slice) -> Tensor:
        if self.sparse:
            return self.activation(edges @ x[order] + self.conv.bias)
        return self.activation(self.conv(x[order], *edges))

    @torch.no_grad()
    def embed(self, data: Data) -> Tensor:
        x, *rest = self.prepare(data)
        return self(self.project(x), *rest)


def train(data: Data, *, sparse: bool = True) -> Iterator[Encoder]:
    """Yields the encoder after every epoch, without end."""
    width = WIDTH if data.num_nodes < 10_000 else 256  # as published for PubMed
    encoder = Encoder(data.num_features, width, sparse)
    model = DeepGraphInfomax(
        width,
        encoder,
        summary=summary,
        corruption=lambda x, edges, _: (x, edges, torch.randperm(x.size(0), device=x.device)),
    ).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001, fused=True)
    x, *rest = encoder.prepare(data)
    while True:
        optimizer.zero_grad()
        model.loss(*model(encoder.project(x), *rest)).backward()
        optimizer.step()
        yield encoder


class SkipEncoder(torch.nn.Module):
    """For many graphs: three mean-pooling layers with skip connections, here on `SERWConv`."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(SERWConv(c, WIDTH) for c in (in_channels, WIDTH, WIDTH))
        self.activations = torch.nn.ModuleList(torch.nn.PReLU(WIDTH) for _ in self.convs)
        self.skip = torch.nn.Linear(in_channels, WIDTH, bias=False)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        total = self.skip(x)
        for conv, activation in zip(self.convs, self.activations, strict=True):
            out = activation(conv(x, edge_index))
            x = total = total + out
        return out

    @torch.no_grad()
    def embed(self, data: Data) -> Tensor:
        return self(data.x, data.edge_index)


def train_on_graphs(graphs: Sequence[Data]) -> Iterator[SkipEncoder]:
    """Yields the encoder after every epoch. Another graph, with dropout, gives the negatives."""
    encoder = SkipEncoder(graphs[0].num_features)
    model = DeepGraphInfomax(WIDTH, encoder, summary, corruption=None).to(graphs[0].x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001, fused=True)
    while True:
        order = [graphs[index] for index in torch.randperm(len(graphs))]
        for graph, other in zip(order, order[1:] + order[:1], strict=True):
            optimizer.zero_grad()
            positive = encoder(graph.x, graph.edge_index)
            negative = encoder(dropout(other.x), other.edge_index)
            model.loss(positive, negative, summary(positive)).backward()
            optimizer.step()
        yield encoder
