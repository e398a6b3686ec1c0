"""Embedding Propagation."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from pyg_mer.checks import (
    as_count,
    check_choice,
    check_positive,
    check_probability,
    check_same_device,
)
from pyg_mer.compat import trainable
from pyg_mer.embedding.census import Census
from pyg_mer.embedding.ep import defaults, training
from pyg_mer.embedding.ep.embedders import Encoder, empty_table, glorot, resize
from pyg_mer.embedding.ep.encoder_inputs import Input, count_rows, read_inputs
from pyg_mer.embedding.ep.label_types import Encoded, Identities, LabelType, Words
from pyg_mer.embedding.ep.margin_loss import Triplets
from pyg_mer.embedding.ep.reconstruction import Reconstruction, shared_means
from pyg_mer.embedding.ep.sampler import Sampler, TypeSampler
from pyg_mer.embedding.ep.training import Learner
from pyg_mer.embedding.graph import Attributes, InputGraph, Matrix, Vector, read_input, stated_nodes
from pyg_mer.embedding.seeds import read_seed, seeded_generator
from pyg_mer.embedding.sources import single
from pyg_mer.embedding.state import RECORD, FittedModule, part_of
from pyg_mer.embedding.unit_fit import fit_units
from pyg_mer.embedding.units import ATTRIBUTES, ColumnUnits
from pyg_mer.limits import MAX_INDEX, check_fits_memory
from pyg_mer.progress import progress_bar

READOUTS = ("blended", "own")


class EmbeddingPropagation(FittedModule):
    """Learns a vector for each node id and each word, such that a node resembles its neighbours.

    This is Embedding Propagation (García-Durán and Niepert, 2017). A node has labels of several
    types, which are inputs and not classes: its identity, its words, and whatever `encoders` read.
    For each type, `h(v)` is the mean vector of the labels of `v`, and `r(v)` is the mean over
    all the labels of its neighbours. Training minimises, for a random node `u` other than `v`,

        max(0, margin + ||r(v) - h(v)|| - ||r(v) - h(u)||).

    A node's embedding concatenates the types: identity, words, then the encoders in their order.
    `attributes="words"`, `readout="own"` and a given margin are the published model.

    It reads `x` and the graph as `LowRankEmbedding` does, DataFrames and NaN included. The
    `state_dict` carries the settings.

    Args:
        num_nodes: The number of nodes to train on. Nodes with higher ids are unseen.
        in_channels: The number of columns of `x`, or 0 if there is no `x`.
        embedding_dim: The width of the output, shared evenly between the label types.
        attributes: How to read the columns of `x`, as in `LowRankEmbedding`. A measured column
            adds its vector to `h(v)` in proportion to its value.
        word_counts: Whether the entries of `x` weight the words. Otherwise a node has a word or
            does not.
        readout: `"blended"` embeds every node by the mean of `h` and `r`. `"own"` embeds seen
            nodes by `h` and unseen ones by `r`.
        margin: The margin of the loss. By default 5, falling to 1 as more nodes share each word.
        encoders: A module for each further label type, by name. It maps a batch of that type's
            `inputs` to a batch of any shape; a learned linear map then sets the width.
        sparse: Whether the identity table gets sparse gradients, which makes small batches on a
            large graph cheap.
        seed: Decides every random choice outside the user's encoders, and leaves torch's global
            generator alone. With `None` that generator decides.

    Example:
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> model = EmbeddingPropagation(4, embedding_dim=16).fit(None, edge_index)
        >>> model(None, edge_index).shape
        torch.Size([4, 16])
    """

    SIZES = ("num_nodes", "in_channels", "embedding_dim")
    SETTINGS = ("attributes", "word_counts", "readout", "margin", "seed")
    word_share: Tensor

    def __init__(
        self,
        num_nodes: int,
        in_channels: int = 0,
        embedding_dim: int = 256,
        *,
        attributes: str = "auto",
        word_counts: bool = False,
        readout: str = "blended",
        margin: float | None = None,
        encoders: Mapping[str, torch.nn.Module] | None = None,
        sparse: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        encoders = {} if encoders is None else encoders
        if not isinstance(encoders, Mapping | torch.nn.ModuleDict) or not all(
            isinstance(module, torch.nn.Module) for module in encoders.values()
        ):
            raise TypeError(f"'encoders' must map names to torch modules, but is {encoders!r}.")
        num_nodes = as_count("num_nodes", num_nodes, maximum=MAX_INDEX)
        in_channels = as_count("in_channels", in_channels, minimum=0, maximum=MAX_INDEX)
        num_types = 1 + (in_channels > 0) + len(encoders)
        embedding_dim = as_count("embedding_dim", embedding_dim, minimum=num_types)
        check_choice("attributes", attributes, ATTRIBUTES)
        check_choice("word_counts", word_counts, (True, False))
        check_choice("readout", readout, READOUTS)
        if margin is not None:
            check_positive("margin", margin)
        self.num_nodes = num_nodes
        self.in_channels = in_channels
        self.embedding_dim = embedding_dim
        self.attributes = attributes
        self.word_counts = word_counts
        self.readout = readout
        self.margin = margin
        self.seed = read_seed(seed)
        width, remainder = divmod(embedding_dim, num_types)
        self._check_tables_fit(4 * (num_nodes + in_channels) * width, None)
        with trainable():
            self.identities = empty_table(num_nodes, width + remainder, sparse)
            self.words = empty_table(in_channels, width) if in_channels else None
            self.encoders = torch.nn.ModuleDict(
                {name: Encoder(module, width) for name, module in encoders.items()}
            )
            for name, value in (self._state() | self._unit_weights()).items():
                self.register_buffer(name, value.clone())
            self.reset_parameters()

    def _check_tables_fit(self, size: int, device: torch.device | None) -> None:
        cause = ", ".join(f"'{name}' is {getattr(self, name)}" for name in self.SIZES)
        check_fits_memory(size, device, cause, "Lower them, and number the nodes consecutively.")

    def _unit_weights(self) -> dict[str, Tensor]:
        return ColumnUnits.plain(torch.ones(self.in_channels, dtype=torch.float64))._asdict()

    def reset_parameters(self) -> None:
        """Forgets all training, except in the user's own modules, which may be pretrained."""
        generator = seeded_generator(self.seed)
        glorot(self.identities.weight, generator)
        if self.words is not None:
            glorot(self.words.weight.detach()[: self.in_channels], generator)
            resize(self.words, len(self.words.weight), self.in_channels, self.seed)
        for encoder in self._embedders()[1 + (self.words is not None) :]:
            cast(Encoder, encoder).reset(generator)
        self.fitted.fill_(False)

    def fit(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        epochs: int = 50,
        batch_size: int | None = None,
        num_neighbors: int | None = None,
        lr: float | None = None,
        encoder_lr: float = 0.005,
        identity_decay: float = 0.2,
        word_decay: float = 0.04,
        progress: bool | None = None,
    ) -> Self:
        """Trains with Adam from the current parameters. If it fails, the model stays as it was.

        The model moves to the graph's device. The first fit measures the units of the attributes
        and of the weights, and later ones keep them.

        Args:
            x: Dense or sparse attributes of shape `[num_nodes, in_channels]`, a DataFrame of that
                shape, `None`, or a `Data` object.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix, unless `x` brings them.
            edge_weight: Non-negative weights of shape `[num_edges]`, in any unit.
            inputs: For each encoder, a tensor with one row a node, or a pair `(values, nodes)`
                where `nodes[i]` owns `values[i]`. In a pair, a node may own many rows or none.
            epochs: The number of passes over the nodes.
            batch_size: Nodes in a step. By default all of them, but at most 4,096 if there are
                encoders, and `2**28 / embedding_dim` with `num_neighbors` or `sparse`.
            num_neighbors: If given, a node with more neighbours is reconstructed in training from
                this many, drawn at random. It bounds the size of a batch.
            lr: The learning rate of the two tables. By default 0.2, divided by the square root of
                the number of batches.
            encoder_lr: The learning rate of the encoders.
            identity_decay: The share by which each epoch shrinks the identity table.
            word_decay: The same for the word table.
            progress: Whether to show a progress bar. By default it appears after two seconds.

        Returns:
            The model.
        """
        epochs = as_count("epochs", epochs)
        if lr is not None:
            check_positive("lr", lr)
        check_positive("encoder_lr", encoder_lr)
        check_probability("identity_decay", identity_decay)
        check_probability("word_decay", word_decay)
        graph = self._training_graph(x, edge_index, edge_weight)
        table, device = self.identities.weight, graph.x.device
        self._check_tables_fit(5 * table.nbytes, device)  # A copy, a gradient and two moments.
        with (
            trainable(),
            training.restored_on_failure(self, table.device),
            training.in_full_precision(self, table.dtype),
            training.in_mode(self, training=True),
        ):
            self.zero_grad()
            self.to(device)
            labels = self._labels(graph, inputs, to_train=True)
            is_used = self._units(device).used_columns(graph.frequency)
            with training.only_rows(self.words, is_used) as words:
                sampler = self._sampler(graph, labels, batch_size, num_neighbors, is_used)
                lr = lr or defaults.learning_rate(len(sampler))
                learners = [Learner(self.identities, lr, identity_decay)]
                learners += [] if words is None else [Learner(words, lr, word_decay)]
                learners += [Learner(encoder, encoder_lr) for encoder in self.encoders.values()]
                with progress_bar(
                    type(self).__name__, progress, " steps", total=epochs * len(sampler)
                ) as bar:
                    training.train(learners, sampler, epochs, bar)
            self.fitted.fill_(True)
        return self

    def fit_transform(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        out: Vector | None = None,
        **options: Any,
    ) -> Tensor:
        """Trains the model and embeds the same nodes, reading the input only once.

        It takes the arguments of `fit`, and `out` as in the call, whose result this returns.
        """
        graph: Any = self._training_graph(x, edge_index, edge_weight)
        out = self._output(out, graph.num_nodes, self.identities.weight.dtype, graph.x.device)
        return self.fit(graph, inputs=inputs, **options)._embed(graph, inputs, False, None, out)

    def loader(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        batch_size: int | None = None,
        num_neighbors: int | None = None,
        shuffle: bool = True,
        **kwargs: Any,
    ) -> DataLoader:
        """Returns batches for `loss`, with new negative samples on every pass.

        A model that is not fitted yet takes its units from this graph.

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
        graph = self._training_graph(x, edge_index, edge_weight)
        labels = self._labels(graph, inputs, to_train=True)
        sampler = self._sampler(graph, labels, batch_size, num_neighbors)
        nodes: Any = range(self.num_nodes)
        options: dict[str, Any] = {"generator": sampler.generator} | kwargs
        return DataLoader(nodes, sampler.batch_size, shuffle, collate_fn=sampler, **options)

    def loss(self, batch: list[Triplets]) -> Tensor:
        """The sum over label types of the mean margin loss.

        A node counts for a type if it has a label of that type and so has a neighbour of it.

        Args:
            batch: An item from `loader`.
        """
        pairs = zip(batch, self._embedders(), strict=True)
        loss = torch.stack([triplets.loss(embedder) for triplets, embedder in pairs]).sum()
        self.fitted.fill_(True)
        return loss

    @torch.no_grad()
    def forward(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        inputs: Mapping[str, Input] | None = None,
        inductive: bool = False,
        include_self: bool | None = None,
        num_nodes: int | None = None,
        out: Vector | None = None,
    ) -> Tensor:
        """Embeds the nodes of the training graph, and any that have been appended to it.

        Args:
            x: As in `fit`, with a row for every unseen node too.
            edge_index: As in `fit`, for the whole graph.
            edge_weight: As in `fit`, and in the same unit.
            inputs: As in `fit`, for the whole graph.
            inductive: Whether every node is embedded by `r` alone.
            include_self: Whether `r` also averages over the node's own labels. Otherwise an unseen
                node's own words do not count. By default it does, except for `"own"`.
            num_nodes: The size of the whole graph, if neither `x` nor the edges show it.
            out: A floating-point tensor or NumPy array to write the result to, such as a mapped
                file.

        Returns:
            `[num_nodes, embedding_dim]` in the model's dtype, without gradients.
        """
        self._check_fitted()
        fewest = max(self.num_nodes, 0 if self.in_channels else count_rows(inputs))
        graph = read_input(
            x, edge_index, edge_weight, num_nodes, fewest_nodes=fewest, fitted=self._fitted_on(),
            had_sides="sides" in self._buffers,
        )  # fmt: skip
        device, table = self.fitted.device, self.identities.weight
        check_same_device("edge_index", graph.x.device, "model", device)
        self._check_sides(graph)
        out = self._output(out, graph.num_nodes, table.dtype, device)
        return self._embed(graph, inputs, inductive, include_self, out)

    def _check_sides(self, graph: InputGraph) -> None:
        """The targets are numbered after the sources, so new sources would take their ids."""
        fitted = self._buffers.get("sides")
        if graph.sides and fitted is not None and graph.sides[0] != fitted[0]:
            raise ValueError(
                f"'edge_index' has {graph.sides[0]} sources but the model was fitted on "
                f"{int(fitted[0])}. To add sources, pass a plain tensor of edges, in which the "
                "fitted targets follow the fitted sources, and new nodes come last."
            )

    @torch.no_grad()
    def _embed(
        self,
        graph: InputGraph,
        inputs: Mapping[str, Input] | None,
        inductive: bool,
        include_self: bool | None,
        out: Tensor,
    ) -> Tensor:
        device = out.device
        types = self._reconstructions(graph, self._labels(graph, inputs, to_train=False))
        blended = self.readout == "blended"
        include_self = blended if include_self is None else include_self
        share = torch.full((graph.num_nodes,), 1.0 if inductive else blended / 2, device=device)
        if not (blended and include_self):
            share[self.num_nodes :] = 1
        with training.in_mode(self, training=False):
            start = 0
            for part, embedder in zip(types, self._embedders(), strict=True):
                columns = part.embed(embedder, share, include_self)
                out[:, start : start + columns.size(1)] = columns
                start += columns.size(1)
        return out

    def _training_graph(
        self, x: Any, edge_index: Matrix | None, edge_weight: Vector | None
    ) -> InputGraph:
        if isinstance(x, InputGraph):
            return x
        if isinstance(x, Data) and stated_nodes(x) not in (None, self.num_nodes):
            raise ValueError(
                f"The graph has {x.num_nodes} nodes but 'num_nodes' is {self.num_nodes}. "
                "Make a model for this graph."
            )
        with trainable():
            graph = read_input(x, edge_index, edge_weight, self.num_nodes, fitted=self._fitted_on())
        if self.fitted:
            self._check_sides(graph)
        return graph

    @property
    def _precision(self) -> torch.dtype:
        return torch.promote_types(self.identities.weight.dtype, torch.float32)

    def _labels(
        self, graph: InputGraph, inputs: Mapping[str, Input] | None, to_train: bool
    ) -> list[LabelType]:
        """To train, a model that is not fitted first takes its units from the graph."""
        if graph.schema is None:
            graph.check_width(self.in_channels, "'in_channels' is")
        size, dtype, device = graph.num_nodes, self._precision, graph.x.device
        encoded = read_inputs(inputs, list(self.encoders), size, device)
        if to_train and not self.fitted:
            self._measure(graph)
        seen = torch.arange(size, device=device) < self.num_nodes
        labels: list[LabelType] = [Identities(None, seen.to(dtype))]
        if self.in_channels:
            # A cell that is filled from the neighbours is too easy to reconstruct from them.
            sparingly = to_train and graph.has_gaps
            if graph.kept.get("sparingly") != sparingly:
                graph.kept.clear()
                sets = not self.word_counts
                words = Words.read(graph, self._units(device), sets, sparingly, dtype)
                graph.kept |= {"words": words, "sparingly": sparingly}
            labels.append(graph.kept["words"])
        return labels + [Encoded.read(values, owner, size, dtype) for values, owner in encoded]

    def _units(self, device: torch.device) -> ColumnUnits:
        return part_of(self._state(), ColumnUnits, device)

    def _measure(self, graph: InputGraph) -> None:
        """Takes the units, and gives the word table a row for each column that they yield."""
        graphs = single(graph)
        census = Census.take(graphs)
        units = fit_units(graphs, census, self.attributes, order=1)[0]
        found = {"fitted": self.fitted, "edge_unit": census.edge_unit, **units._asdict()}
        if graphs.schema is not None:
            found["table"] = graphs.schema.as_tensor()
        if graph.sides is not None:
            found["sides"] = torch.tensor(graph.sides)
        self._resize_parameters(found)
        self._buffers = {name: value.to(self.fitted.device) for name, value in found.items()}

    def _varying_shapes(self, buffers: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
        if self.words is None:
            return {}
        rows = sum(buffers.get(name, [0])[0] for name in ("column_weight", "added_weight"))
        return {"words.weight": [max(rows, self.in_channels), self.words.embedding_dim]}

    def _resize_parameters(self, state: dict[str, Any]) -> None:
        shapes = self._varying_shapes({name: value.shape for name, value in state.items()})
        if self.words is not None and (rows := shapes["words.weight"][0]) != len(self.words.weight):
            with trainable():
                resize(self.words, rows, self.in_channels, self.seed)

    def _reconstructions(self, graph: InputGraph, labels: list[LabelType]) -> list[Reconstruction]:
        if "means" not in graph.kept:
            adjacency = graph.adjacency_in(self.edge_unit, self._precision)
            graph.kept["means"] = shared_means(labels, adjacency)
            del graph.kept["adjacency"]  # On a large graph, training needs its memory.
        return list(map(Reconstruction, labels, graph.kept["means"]))

    def _sampler(
        self,
        graph: InputGraph,
        labels: list[LabelType],
        batch_size: int | None,
        num_neighbors: int | None,
        columns: Tensor | None = None,
    ) -> Sampler:
        if batch_size is None:
            is_thinned = num_neighbors is not None or self.identities.sparse
            batch_size = defaults.batch_size(
                self.num_nodes, self.embedding_dim, bool(self.encoders), is_thinned
            )
        batch_size = as_count("batch_size", batch_size)
        if num_neighbors is not None:
            num_neighbors = as_count("num_neighbors", num_neighbors, maximum=MAX_INDEX)
        labels = [
            each.for_training(columns) if isinstance(each, Words) else each for each in labels
        ]
        margin = self.margin or defaults.margin(
            graph.frequency * self.word_share.to(graph.x.device)
        )
        types = [TypeSampler(each, margin) for each in self._reconstructions(graph, labels)]
        return Sampler(types, batch_size, num_neighbors, seeded_generator(self.seed))

    def _embedders(self) -> list[torch.nn.Module]:
        tables = [self.identities] if self.words is None else [self.identities, self.words]
        return [*tables, *self.encoders.values()]

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Tensor]:
        units = self._unit_weights()
        shapes = {"fitted": (), "edge_unit": ()} | {n: tuple(v.shape) for n, v in units.items()}
        record = self._record(shapes, attributes="words", word_counts=True, readout="own")
        return units | {RECORD: record}

    def __repr__(self) -> str:
        encoders = f", encoders={list(self.encoders)}" if self.encoders else ""
        sizes = f"{self.num_nodes}, {self.in_channels}, {self.embedding_dim}"
        return f"{type(self).__name__}({sizes}{encoders})"
