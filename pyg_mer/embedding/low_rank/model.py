"""The low-rank embedding of a graph."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_mer.checks import as_count, check_choice, check_positive
from pyg_mer.embedding.census import Census
from pyg_mer.embedding.graph import Attributes, InputGraph, Matrix, Vector, read_input
from pyg_mer.embedding.low_rank.attributed import (
    embed_attributes,
    fit_attributes,
    half_width,
    in_fitted_units,
)
from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.low_rank.links import LinkForm, fit_links
from pyg_mer.embedding.low_rank.narrowing import Narrowing
from pyg_mer.embedding.low_rank.solver import PENALTIES, Solution
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.seeds import read_seed, seeded_generator
from pyg_mer.embedding.sides import fitted_first
from pyg_mer.embedding.sources import read_source, single
from pyg_mer.embedding.state import RECORD, FittedModule, part_of
from pyg_mer.embedding.tables import Schema
from pyg_mer.embedding.units import ATTRIBUTES, ColumnUnits
from pyg_mer.limits import MAX_STEPS, check_fits_memory
from pyg_mer.progress import progress_bar
from pyg_mer.sparse import SparseMatrix

READOUTS = ("weighted", "plain", "thesis")


class LowRankEmbedding(FittedModule):
    """Embeds nodes by their attributes and their neighbourhoods, in closed form.

    The model is from Jianjin Deng, "Machine Learning with Graphs", PhD thesis, The University of
    Texas at Arlington, May 2021. `fit` reduces the attributes to their leading principal
    components `X`. For the adjacency matrix `A` and the degrees `D`, it then minimises

        ||M - X Z X^T||_F^2 + lambda ||Z||_*,    M = sym(P + P^2),    P = D^-1 A.

    `Z` marks the directions of attribute space on which nearby nodes agree. A node's embedding
    is its attributes with those directions stretched, followed by their average over its
    neighbourhood. Columns that few attributes leave empty hold a non-linear map of the node and
    its neighbourhood. Nothing is learned per node, so unseen graphs embed in the same basis.

    Without attributes, a node is described by its links to the fitted nodes, and only
    `embedding_dim`, `num_hops` and `seed` apply.

    NumPy arrays and SciPy sparse matrices may stand for tensors, and `x` may be a pandas DataFrame.
    NaN in `x` is unknown, and is filled from the graph. The graph is made undirected, parallel
    edges add up and self-loops are ignored. A rectangular matrix or `EdgeIndex` has two sets of
    nodes, of which the sources come first. The `state_dict` carries the settings.

    Args:
        embedding_dim: The width of the output.
        attributes: How to read the columns of `x`. `"words"` scales each row to length 1,
            `"measured"` compresses each column's far values and standardises it, and `"raw"` does
            neither. `"auto"` takes the sparse columns as words if there are dozens of them, but for
            a few amounts among flags. It alone removes the unit of each word, tames wild entries
            among them, and keeps each row's total.
        nonlinear: Whether to fill the columns beyond twice the rank of the attributes. Otherwise
            they are zero, as they always are for `"thesis"`.
        readout: `"weighted"` stretches by `Z`, and `"plain"` is the same without `Z`. `"thesis"`
            is the embedding as published, which `Z` only rotates.
        num_hops: How far the average reaches. By default 12, or 3 for `"thesis"`.
        penalty: `"nuclear"` is the problem above. `"semidefinite"` restricts it to positive
            semidefinite `Z`, which gives a closed form. `"frobenius"` penalises `||Z||_F^2`.
            By default `"semidefinite"`, or `"nuclear"` for `"thesis"`.
        penalty_weight: `lambda`. By default it is scaled to the data, or 1 for `"thesis"`.
        idf: Whether to weight words by inverse document frequency. By default `"auto"` does, and
            `"words"` does if they are counts, row-normalised or not.
        seed: Decides every random choice, and leaves torch's global generator alone. With `None`
            that generator decides.

    Attributes:
        solution: After `fit`, a named tuple of `z`, `gram` (the diagonal of `X^T X`), `similarity`
            (`X^T M X`), `penalty_weight`, `objective` (its value at `z` less its value at 0),
            `duality_gap` (a bound on the objective's distance from the optimum) and `iterations`.
            It is `None` for `"plain"` and without attributes, and is no part of the `state_dict`.

    Example:
        >>> x = torch.rand(4, 10)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> model = LowRankEmbedding(16).fit(x, edge_index)
        >>> model(x, edge_index).shape
        torch.Size([4, 16])
    """

    SIZES = ("embedding_dim",)
    SETTINGS = (
        "attributes", "nonlinear", "readout", "num_hops", "penalty", "penalty_weight", "idf", "seed"
    )  # fmt: skip
    _fades = True  # whether a faint Z stretches less
    is_used: Tensor  # the columns that had entries in the fit
    _narrowing: Narrowing | None = None  # derived from the buffers when a call first needs it

    def __init__(
        self,
        embedding_dim: int = 512,
        *,
        attributes: str = "auto",
        nonlinear: bool = True,
        readout: str = "weighted",
        num_hops: int | None = None,
        penalty: str | None = None,
        penalty_weight: float | None = None,
        idf: bool | None = None,
        seed: int | None = 0,
    ) -> None:
        super().__init__()
        if readout == "thesis":
            num_hops = 3 if num_hops is None else num_hops
            penalty = "nuclear" if penalty is None else penalty
            penalty_weight = 1.0 if penalty_weight is None else penalty_weight
        self.embedding_dim = as_count("embedding_dim", embedding_dim, minimum=2)
        self.attributes = attributes
        self.nonlinear = nonlinear
        self.readout = readout
        self.num_hops = 12 if num_hops is None else num_hops
        self.penalty = "semidefinite" if penalty is None else penalty
        self.penalty_weight = penalty_weight
        self.idf = idf
        self.seed = read_seed(seed)
        cause = f"'embedding_dim' is {embedding_dim}"
        check_fits_memory(8 * self.embedding_dim**2, None, cause, "Lower it.")
        check_choice("attributes", attributes, ATTRIBUTES)
        check_choice("nonlinear", nonlinear, (True, False))
        check_choice("readout", readout, READOUTS)
        self.num_hops = as_count("num_hops", self.num_hops, maximum=MAX_STEPS)
        check_choice("penalty", self.penalty, PENALTIES)
        if penalty_weight is not None:
            check_positive("penalty_weight", penalty_weight)
        check_choice("idf", idf, (None, True, False))
        self.solution: Solution | None = None

    @property
    def in_channels(self) -> int:
        """The number of attributes that the model was fitted on, or 0 before `fit`."""
        if isinstance(schema := self._fitted_on(), Schema):
            return len(schema.kinds)
        return len(self.get_buffer("column_weight")) if hasattr(self, "is_used") else 0

    @torch.no_grad()
    def fit(
        self,
        x: "Attributes | Iterable[Data]",
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        num_nodes: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
        progress: bool | None = None,
    ) -> Self:
        """Fits the model, replacing any earlier fit. If it fails, the model stays as it was.

        Args:
            x: Dense or sparse attributes of shape `[num_nodes, in_channels]`, a DataFrame with a
                row for each node, or `None`; the model moves to the graph's device. Or a `Data`
                object. Or a list, data set or loader of graphs with attributes, which gives the
                fit of their union: it is read some dozens of times, is never held whole, and is
                copied to the model's device item by item.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix, unless `x` brings them.
            edge_weight: Non-negative weights of shape `[num_edges]`, in any unit.
            num_nodes: The size of the graph, if neither `x` nor the edges show it.
            process_group: If given, every rank of this group must call `fit` with its own share
                of the graphs, which may be empty, and all get the fit of the union.
            progress: Whether to show a progress bar. By default it appears after two seconds.

        Returns:
            The model.
        """
        with progress_bar(type(self).__name__, progress, " batches") as bar:
            device = self.fitted.device
            self._fit(
                read_source(x, edge_index, edge_weight, num_nodes, device, process_group, bar)
            )
        return self

    @torch.no_grad()
    def fit_transform(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        num_nodes: int | None = None,
        progress: bool | None = None,
        out: Vector | None = None,
    ) -> Tensor:
        """Fits the model on one graph and embeds its nodes, preparing and smoothing it only once.

        The arguments are those of `fit` and of the call, whose result this returns.
        """
        graphs = single(read_input(x, edge_index, edge_weight, num_nodes))
        return self._fit_and_embed(graphs, progress, out)[0]

    def _fit_and_embed(
        self, graphs: Passes[InputGraph], progress: bool | None, out: Vector | None
    ) -> tuple[Tensor, Centered | None]:
        (graph,) = graphs.items()
        out = self._output(out, graph.num_nodes, graph.output_dtype, graphs.device)
        with progress_bar(type(self).__name__, progress, " batches") as bar:
            parts = self._fit(replace(graphs, bar=bar))
        prepared = None if parts is None else next(iter(parts.items()))
        return self._embed(graph, prepared, out), prepared

    def _fit(self, graphs: Passes[InputGraph]) -> Passes[Centered] | None:
        """Returns the graphs with their attributes in the fitted units, if they have any."""
        # Smoothing holds three matrices of at least this width.
        width = min(graphs.width, half_width(self.embedding_dim)) or self.embedding_dim
        for graph in () if graphs.streamed else graphs.items():
            self._check_rows_fit(graph.num_nodes, 3 * width * graphs.dtype.itemsize, graphs.device)
        with torch.autocast(graphs.device.type, enabled=False):
            census, generator = Census.take(graphs), seeded_generator(self.seed)
            solution = parts = None
            if graphs.width:
                found, solution, parts = fit_attributes(self, graphs, census, generator)
            else:
                sizes = self.embedding_dim, self.num_hops
                found = fit_links(graphs, census, *sizes, generator)._asdict()
                if graph.sides is not None:
                    found["sides"] = torch.tensor(graph.sides, device=graphs.device)
        if graphs.schema is not None:
            found["table"] = graphs.schema.as_tensor().to(graphs.device)
        common = {"fitted": torch.tensor(True, device=graphs.device), "edge_unit": census.edge_unit}
        self._buffers = {name: value.contiguous() for name, value in (common | found).items()}
        self.solution, self._narrowing = solution, None
        return parts

    @torch.no_grad()
    def forward(
        self,
        x: Attributes,
        edge_index: Matrix | None = None,
        edge_weight: Vector | None = None,
        *,
        num_nodes: int | None = None,
        out: Vector | None = None,
    ) -> Tensor:
        """Embeds the nodes of any graph that has the fitted attributes.

        Without attributes, it embeds the fitted nodes and any that have been appended to them.

        Args:
            x: Attributes of shape `[num_nodes, in_channels]`, `None`, or a `Data` object. After a
                fit on a DataFrame, one that has its columns, in any order.
            edge_index: As in `fit`.
            edge_weight: As in `fit`, and in the same unit.
            num_nodes: As in `fit`.
            out: A floating-point tensor or NumPy array to write the result to, such as a mapped
                file.

        Returns:
            `[num_nodes, embedding_dim]` on the device of the graph, without gradients. It is
            float64 if `x` is, or without `x` if the weights are, and otherwise float32.
        """
        self._check_fitted()
        fitted_on, has_attributes = self._fitted_on(), hasattr(self, "is_used")
        known = 0 if has_attributes else len(self.get_buffer("rarity"))
        graph = read_input(
            x, edge_index, edge_weight, num_nodes, fewest_nodes=known, fitted=fitted_on,
            had_sides=None if has_attributes else "sides" in self._buffers,
        )  # fmt: skip
        if fitted_on == "array":
            graph.check_width(self.in_channels, "the model was fitted on")
        out = self._output(out, graph.num_nodes, graph.output_dtype, graph.x.device)
        return self._embed(graph, None, out)

    def _embed(self, graph: InputGraph, prepared: Centered | None, out: Tensor) -> Tensor:
        x, state = graph.x, self._state()
        with torch.autocast(x.device.type, enabled=False):
            if "is_used" not in state:
                return self._embed_links(graph, out)
            if prepared is None and isinstance(x, SparseMatrix) and len(x.values) < x.shape[1]:
                self._narrowing = self._narrowing or Narrowing(state)
                x, state = self._narrowing.apply(x)
                graph = graph.with_attributes(x)
            return embed_attributes(self, prepared or in_fitted_units(graph, state), state, out)

    def _embed_links(self, graph: InputGraph, out: Tensor) -> Tensor:
        place = fitted_first(graph.sides, self._buffers.get("sides"), out.device)
        if place is not None:
            graph.edges = graph.edges._replace(edge_index=place[graph.edges.edge_index])
        form = part_of(self._state(), LinkForm, out.device)
        return form.embed(
            graph.adjacency_in(self.edge_unit, graph.dtype), self.num_hops, out, place
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._narrowing = None
        return super()._apply(fn, recurse)

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.solution = self._narrowing = None

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Tensor]:
        weight = state.get("column_weight", torch.zeros(0))
        width = len(weight)
        added = ColumnUnits.plain(weight)._asdict()
        added |= {"is_used": added["is_word"], "fitted": torch.tensor(width > 0)}
        matrix = (width, min(width, half_width(self.embedding_dim)))
        shapes = {name: tuple(value.shape) for name, value in added.items()}
        shapes |= {"edge_unit": (), "mean": (width,), "projection": matrix}
        shapes |= {"smoothed_projection": matrix} if self.readout == "thesis" else {"length": (2,)}
        return added | {RECORD: self._record(shapes)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, readout={self.readout!r})"
