"""Embedding Propagation."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.nn.inits import glorot
from torch_geometric.typing import SparseTensor
from tqdm.auto import tqdm

from pyg_mer.checks import check_count, check_positive, check_probability, check_same_device
from pyg_mer.embedding.attributes import check_width, read_attributes
from pyg_mer.embedding.label_types import (
    Encoded,
    Encoder,
    Identities,
    Input,
    LabelType,
    Words,
    read_input,
)
from pyg_mer.embedding.reconstruction import Reconstruction, Sampler, Triplets
from pyg_mer.graph.undirected import undirected_adjacency
from pyg_mer.inputs import Adjacency, device_of, read_edges

# Nodes times embedding_dim. A batch with its neighbours soon covers the graph, so few are best.
BATCH_ENTRIES = 2**28
# An encoder's activations can be far larger than its output.
ENCODER_BATCH_NODES = 2**12
FULL_STEP_LR = 0.2


class EmbeddingPropagation(torch.nn.Module):
    """Embedding Propagation, from "Learning Graph Representations with Embedding Propagation"
    (García-Durán and Niepert, 2017).

    A node has labels of several types: its identity, its words, and whatever `encoders` read.
    For each type, `h(v)` is the mean embedding of the labels of `v`, and `r(v)` is the mean over
    all the labels of its neighbours. Training minimises, for a random node `u` other than `v`,

        max(0, margin + ||r(v) - h(v)|| - ||r(v) - h(u)||).

    A node's embedding concatenates the types: identity, words, then the encoders in their order.
    Without encoders this is the paper's EP-B. The graph is made undirected, parallel edges add up
    and self-loops are ignored. Initial values and sampling draw on torch's global generator.

    Args:
        num_nodes: The number of nodes to train on. Nodes with higher ids are unseen.
        in_channels: The number of columns of `x`, each a word, or 0 if there is no `x`.
        embedding_dim: The width of the output, shared evenly between the label types.
        margin: The margin of the loss.
        encoders: A module for each further label type, by name. It maps a batch of that type's
            `inputs` to a batch of any shape; a learned linear map then sets the width.
        sparse: Whether the identity table gets sparse gradients, which makes small batches on a
            large graph cheap.

    Example:
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> model = EmbeddingPropagation(4, embedding_dim=16).fit(None, edge_index, progress=False)
        >>> model(None, edge_index).shape
        torch.Size([4, 16])
    """

    fitted: Tensor

    def __init__(
        self,
        num_nodes: int,
        in_channels: int = 0,
        embedding_dim: int = 256,
        *,
        margin: float = 5.0,
        encoders: Mapping[str, torch.nn.Module] | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        encoders = {} if encoders is None else encoders
        if not isinstance(encoders, Mapping | torch.nn.ModuleDict) or not all(
            isinstance(module, torch.nn.Module) for module in encoders.values()
        ):
            raise TypeError(f"'encoders' must map names to torch modules, but is {encoders!r}.")
        check_count("num_nodes", num_nodes)
        check_count("in_channels", in_channels, minimum=0)
        num_types = 1 + (in_channels > 0) + len(encoders)
        check_count("embedding_dim", embedding_dim, minimum=num_types)
        check_positive("margin", margin)
        self.num_nodes = num_nodes
        self.in_channels = in_channels
        self.embedding_dim = embedding_dim
        self.margin = margin
        width, remainder = divmod(embedding_dim, num_types)
        self.identities = torch.nn.Embedding(num_nodes, width + remainder, sparse=sparse)
        self.words = torch.nn.Embedding(in_channels, width) if in_channels else None
        self.encoders = torch.nn.ModuleDict(
            {name: Encoder(module, width) for name, module in encoders.items()}
        )
        self.register_buffer("fitted", torch.tensor(False))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forgets all training, except in the user's own modules, which may be pretrained."""
        for embedder in self._embedders():
            if isinstance(embedder, Encoder):
                embedder.linear.reset_parameters()
            else:
                glorot(embedder.weight)
        self.fitted.fill_(False)

    def fit(
        self,
        x: Tensor | SparseTensor | None,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        epochs: int = 50,
        batch_size: int | None = None,
        num_neighbors: int | None = None,
        lr: float | None = None,
        encoder_lr: float = 0.005,
        identity_decay: float = 0.2,
        word_decay: float = 0.04,
        progress: bool = True,
    ) -> Self:
        """Trains with Adam from the current parameters. The model moves to the graph's device.

        Args:
            x: Dense or sparse word weights of shape `[num_nodes, in_channels]`, or `None`.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix.
            edge_weight: Non-negative weights of shape `[num_edges]`.
            inputs: For each encoder, a tensor with one row a node, or a pair `(values, nodes)`
                where `nodes[i]` owns `values[i]`. In a pair, a node may own many rows or none.
            epochs: The number of passes over the nodes.
            batch_size: Nodes in a step. By default as many as possible, up to
                `2**28 / embedding_dim`, or 4,096 if there are encoders.
            num_neighbors: If given, a node with more neighbours is reconstructed in training from
                this many, drawn at random. It bounds the size of a batch.
            lr: The learning rate of the two tables. By default 0.2, divided by the square root of
                the number of batches.
            encoder_lr: The learning rate of the encoders.
            identity_decay: The share by which each epoch shrinks the identity table.
            word_decay: The same for the word table.
            progress: Whether to show a progress bar with the loss.

        Returns:
            The model.
        """
        check_count("epochs", epochs)
        if lr is not None:
            check_positive("lr", lr)
        check_positive("encoder_lr", encoder_lr)
        check_probability("identity_decay", identity_decay)
        check_probability("word_decay", word_decay)
        batching: dict[str, Any] = {"batch_size": batch_size, "num_neighbors": num_neighbors}
        loader = self.loader(x, edge_index, edge_weight, inputs=inputs, **batching)
        self.to(device_of(edge_index))
        optimizers = self._optimizers(lr or FULL_STEP_LR / len(loader) ** 0.5, encoder_lr)
        bar = tqdm(total=epochs * len(loader), desc=type(self).__name__, disable=not progress)
        with bar, self._mode(training=True), torch.enable_grad():
            for _ in range(epochs):
                self._shrink(identity_decay, word_decay)
                for batch in loader:
                    self.zero_grad()
                    loss = self.loss(batch)
                    loss.backward()
                    for optimizer in optimizers:
                        optimizer.step()
                    bar.update()
                if progress:
                    bar.set_postfix(loss=loss.item(), refresh=False)
        self.zero_grad()
        return self

    def loader(
        self,
        x: Tensor | SparseTensor | None,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        batch_size: int | None = None,
        num_neighbors: int | None = None,
        shuffle: bool = True,
        **kwargs: Any,
    ) -> DataLoader:
        """Returns batches for `loss`, with new negative samples on every pass.

        Args:
            x: As in `fit`.
            edge_index: As in `fit`.
            edge_weight: As in `fit`.
            inputs: As in `fit`.
            batch_size: As in `fit`. A batch also brings the neighbours of its nodes.
            num_neighbors: As in `fit`.
            shuffle: Whether each pass takes the nodes in a new order.
            **kwargs: Further arguments of `torch.utils.data.DataLoader`.
        """
        if batch_size is None:
            most = ENCODER_BATCH_NODES if self.encoders else BATCH_ENTRIES / self.embedding_dim
            batch_size = ceil(self.num_nodes / ceil(self.num_nodes / most))
        check_count("batch_size", batch_size)
        if num_neighbors is not None:
            check_count("num_neighbors", num_neighbors)
        types = self._read(x, edge_index, edge_weight, inputs, self.num_nodes)
        sampler = Sampler(types, num_neighbors)
        nodes: Any = range(self.num_nodes)
        return DataLoader(nodes, int(batch_size), shuffle, collate_fn=sampler, **kwargs)

    def loss(self, batch: list[Triplets]) -> Tensor:
        """The sum over label types of the mean margin loss.

        A node counts for a type if it has a label of that type and so has a neighbour of it.

        Args:
            batch: An item from `loader`.
        """
        self.fitted.fill_(True)
        pairs = zip(batch, self._embedders(), strict=True)
        return torch.stack([part.loss(embedder, self.margin) for part, embedder in pairs]).sum()

    @torch.no_grad()
    def forward(
        self,
        x: Tensor | SparseTensor | None,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        inductive: bool = False,
        include_self: bool = False,
        num_nodes: int | None = None,
    ) -> Tensor:
        """Embeds the nodes of the training graph, and any that have been appended to it.

        Args:
            x: As in `fit`, with a row for every unseen node too.
            edge_index: The edges of the whole graph, as `[2, num_edges]` or a sparse matrix.
            edge_weight: Non-negative weights of shape `[num_edges]`.
            inputs: As in `fit`, for the whole graph.
            inductive: Whether every node, rather than each unseen one, is embedded by `r`.
            include_self: Whether `r` also averages over the node's own labels, so that an unseen
                node's own words count. The paper leaves them out.
            num_nodes: The size of the whole graph, if neither `x` nor the edges show it.

        Returns:
            `[num_nodes, embedding_dim]`, without gradients.
        """
        if not self.fitted:
            raise ValueError("The model is not fitted. Call fit, or load a fitted state_dict.")
        if num_nodes is None:
            num_nodes = self._count_nodes(x, edge_index, inputs)
        check_count("num_nodes", num_nodes, minimum=self.num_nodes)
        types = self._read(x, edge_index, edge_weight, inputs, num_nodes)
        device = self.fitted.device
        check_same_device("edge_index", types[0].holders.device, "model", device)
        reconstruct = torch.arange(num_nodes, device=device) >= (0 if inductive else self.num_nodes)
        with self._mode(training=False):
            pairs = zip(types, self._embedders(), strict=True)
            return torch.cat([part.embed(f, reconstruct, include_self) for part, f in pairs], 1)

    def _count_nodes(
        self, x: Any, edge_index: Adjacency, inputs: Mapping[str, Input] | None
    ) -> int:
        per_node = [x, *(inputs.values() if isinstance(inputs, Mapping) else ())]
        for rows in per_node:
            if isinstance(rows, SparseTensor) or (isinstance(rows, Tensor) and rows.dim() > 0):
                return max(rows.size(0), self.num_nodes)
        return max(read_edges(edge_index).num_nodes, self.num_nodes)

    def _read(
        self,
        x: Tensor | SparseTensor | None,
        edge_index: Adjacency,
        edge_weight: Tensor | None,
        inputs: Mapping[str, Input] | None,
        num_nodes: int,
    ) -> list[Reconstruction]:
        edges = read_edges(edge_index, edge_weight, num_nodes)
        device, dtype = edges.edge_index.device, self.identities.weight.dtype
        labels: list[LabelType] = []
        if x is not None:
            words = read_attributes(x)
            check_width(words, self.in_channels, "'in_channels' is")
            check_same_device("x", words.device, "edge_index", device)
            if words.shape[0] != num_nodes:
                raise ValueError(
                    f"'x' has {words.shape[0]} rows but 'num_nodes' is {num_nodes}. Give every "
                    "node one row, and append unseen nodes only after training."
                )
            labels += [Words.read(words, dtype)] if self.in_channels else []
        elif self.in_channels:
            raise ValueError(f"'x' is None but 'in_channels' is {self.in_channels}. Pass 'x'.")
        inputs = {} if inputs is None else inputs
        if not isinstance(inputs, Mapping):
            raise TypeError(f"'inputs' must be a dict, but is a {type(inputs).__name__}.")
        if set(inputs) != set(self.encoders):
            raise ValueError(
                f"'inputs' has {list(inputs)} but 'encoders' has {list(self.encoders)}. "
                "Give one entry for each encoder."
            )
        for name in self.encoders:
            values, owner = read_input(name, inputs[name], num_nodes, device)
            values = values.to(dtype) if values.is_floating_point() else values
            labels.append(Encoded.read(values, owner, num_nodes, dtype))
        seen = torch.arange(num_nodes, device=device) < self.num_nodes
        adjacency = undirected_adjacency(edges, dtype)
        labels.insert(0, Identities(None, seen.to(dtype)))
        return [Reconstruction(label_type, adjacency) for label_type in labels]

    def _embedders(self) -> list[torch.nn.Module]:
        tables = [self.identities] if self.words is None else [self.identities, self.words]
        return [*tables, *self.encoders.values()]

    def _optimizers(self, lr: float, encoder_lr: float) -> list[torch.optim.Optimizer]:
        groups: list[dict[str, Any]] = [
            {"params": [] if self.words is None else [self.words.weight]},
            {"params": self.encoders.parameters(), "lr": encoder_lr},
        ]
        rest = torch.optim.Adam(groups, lr, fused=True)
        if self.identities.sparse:
            return [torch.optim.SparseAdam(self.identities.parameters(), lr), rest]
        return [torch.optim.Adam(self.identities.parameters(), lr, fused=True), rest]

    def _shrink(self, identity_decay: float, word_decay: float) -> None:
        """Makes the tables forget their noise, which the margin alone lets them keep."""
        for table, decay in (self.identities, identity_decay), (self.words, word_decay):
            if table is not None and table.weight.requires_grad:
                table.weight.detach().mul_(1 - decay)

    @contextmanager
    def _mode(self, *, training: bool) -> Iterator[None]:
        before = {module: module.training for module in self.modules()}
        self.train(training)
        try:
            yield
        finally:
            for module, was_training in before.items():
                module.training = was_training

    def __repr__(self) -> str:
        encoders = f", encoders={list(self.encoders)}" if self.encoders else ""
        sizes = f"{self.num_nodes}, {self.in_channels}, {self.embedding_dim}"
        return f"{type(self).__name__}({sizes}{encoders})"
