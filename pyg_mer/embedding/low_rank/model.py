"""The low-rank embedding of a graph."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from pyg_mer.checks import check_choice, check_count, check_positive
from pyg_mer.embedding.attributes import column_sums, select_columns
from pyg_mer.embedding.graph import InputGraph, read_graph
from pyg_mer.embedding.low_rank.centered import Centered
from pyg_mer.embedding.low_rank.components import principal_components
from pyg_mer.embedding.low_rank.linear import LinearForm, direction_weights
from pyg_mer.embedding.low_rank.links import LinkForm
from pyg_mer.embedding.low_rank.nonlinear import NonlinearForm
from pyg_mer.embedding.low_rank.solver import PENALTIES, PenalisedProblem, Solution
from pyg_mer.embedding.low_rank.thesis import ThesisForm
from pyg_mer.embedding.low_rank.weighting import weighted_units
from pyg_mer.embedding.passes import Passes
from pyg_mer.embedding.progress import progress_bar
from pyg_mer.embedding.seeds import check_seed, seeded_generator
from pyg_mer.embedding.sources import read_source
from pyg_mer.embedding.state import RECORD, FittedModule
from pyg_mer.embedding.units import ATTRIBUTES, Census, ColumnUnits
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import MAX_STEPS, check_fits_memory
from pyg_mer.sparse import Features

READOUTS = ("weighted", "plain", "thesis")


class LowRankEmbedding(FittedModule):
    """The low-rank embedding of a graph, after chapter 2 of Deng's thesis (2021).

    `fit` reduces the attributes to their leading principal components `X` and minimises

        ||M - X Z X^T||_F^2 + lambda ||Z||_*,    M = sym(P + P^2),    P = D^-1 A.

    `Z` marks the directions of attribute space on which nearby nodes agree. A node's embedding
    is its attributes with those directions stretched, followed by their average over its
    neighbourhood. Columns that few attributes leave empty hold a non-linear map of the node and
    its neighbourhood. Nothing is learned per node, so unseen graphs embed in the same basis.

    Without attributes, a node is described by its links to the fitted nodes, and only
    `embedding_dim`, `num_hops` and `seed` apply. The graph is made undirected, parallel edges add
    up and self-loops are ignored. The `state_dict` carries the settings.

    Args:
        embedding_dim: The width of the output.
        attributes: How to read the columns of `x`. `"words"` scales each row to length 1,
            `"measured"` standardises each column, and `"raw"` does neither. `"auto"` takes words
            if there are at least 32 columns and most entries are zero, except for the columns
            that nearly every node has.
        nonlinear: Whether to fill the columns beyond twice the rank of the attributes. Otherwise
            they are zero, as they always are for `"thesis"`.
        readout: `"weighted"` stretches by `Z`, and `"plain"` is the same without `Z`. `"thesis"`
            is Algorithm 1's embedding, which `Z` only rotates.
        num_hops: How far the average reaches. By default 12, or 3 for `"thesis"`.
        penalty: `"nuclear"` is the problem above. `"semidefinite"` restricts it to positive
            semidefinite `Z`, which gives a closed form. `"frobenius"` penalises `||Z||_F^2`.
            By default `"semidefinite"`, or `"nuclear"` for `"thesis"`.
        penalty_weight: `lambda`. By default it is scaled to the data, or 1 for `"thesis"`.
        idf: Whether to weight words by inverse document frequency. By default they are if they
            are counts, row-normalised or not.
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
    is_used: Tensor  # the columns that had entries in the fit
    mean: Tensor  # of those columns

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
        self.embedding_dim = embedding_dim
        self.attributes = attributes
        self.nonlinear = nonlinear
        self.readout = readout
        self.num_hops = 12 if num_hops is None else num_hops
        self.penalty = "semidefinite" if penalty is None else penalty
        self.penalty_weight = penalty_weight
        self.idf = idf
        self.seed = seed
        check_count("embedding_dim", embedding_dim, minimum=2)
        cause = f"'embedding_dim' is {embedding_dim}"
        check_fits_memory(8 * int(embedding_dim) ** 2, None, cause, "Lower it.")
        check_choice("attributes", attributes, ATTRIBUTES)
        check_choice("nonlinear", nonlinear, (True, False))
        check_choice("readout", readout, READOUTS)
        check_count("num_hops", self.num_hops, maximum=MAX_STEPS)
        check_choice("penalty", self.penalty, PENALTIES)
        if penalty_weight is not None:
            check_positive("penalty_weight", penalty_weight)
        check_choice("idf", idf, (None, True, False))
        check_seed(seed)
        self.solution: Solution | None = None

    @property
    def in_channels(self) -> int:
        """The number of attributes that the model was fitted on, or 0 before `fit`."""
        return len(self.is_used) if hasattr(self, "is_used") else 0

    @property
    def _rank(self) -> int:
        return (self.embedding_dim + 1) // 2

    @torch.no_grad()
    def fit(
        self,
        x: Tensor | SparseTensor | Data | Iterable[Data] | None,
        edge_index: Adjacency | None = None,
        edge_weight: Tensor | None = None,
        *,
        num_nodes: int | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
        progress: bool | None = None,
    ) -> Self:
        """Fits the model, replacing any earlier fit. If it fails, the model stays as it was.

        Args:
            x: Dense or sparse attributes of shape `[num_nodes, in_channels]`, or `None`; the model
                moves to the graph's device. Or a `Data` object. Or a list, data set or loader of
                graphs with attributes, which gives the fit of their union: it is read up to 25
                times, one item at a time, and each item is copied to the model's device.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix, unless `x` brings them.
            edge_weight: Non-negative weights of shape `[num_edges]`, in any unit.
            num_nodes: The size of the graph, if neither `x` nor the edges show it.
            process_group: If given, every rank of this group must call `fit` with its own share
                of the graphs, which may be empty, and all get the fit of the union.
            progress: Whether to show a progress bar. By default it appears after two seconds.

        Returns:
            The model.
        """
        with progress_bar(self, progress, " graphs read") as bar:
            device = self.fitted.device
            graphs = read_source(x, edge_index, edge_weight, num_nodes, device, process_group, bar)
            for graph in () if graphs.streamed else graphs.items():
                self._check_output_fits(graph.num_nodes, graphs.dtype, graphs.device)
            with torch.autocast(graphs.device.type, enabled=False):
                census, generator = Census.take(graphs), seeded_generator(self.seed)
                fit = self._fit_attributes if graphs.width else self._fit_links
                found, solution = fit(graphs, census, generator)
        common = {"fitted": torch.tensor(True, device=graphs.device), "edge_unit": census.edge_unit}
        self._buffers = {name: value.contiguous() for name, value in (common | found).items()}
        self.solution = solution
        return self

    def _fit_links(
        self, graphs: Passes[InputGraph], census: Census, generator: torch.Generator
    ) -> tuple[dict[str, Tensor], None]:
        if graphs.streamed or graphs.group is not None:
            raise ValueError(
                "Without 'x', nodes are known only by their ids, which mean nothing in another "
                "graph. Fit on one graph in one process, or give the nodes attributes."
            )
        adjacency = graphs.map(lambda graph: graph.adjacency_in(census.edge_unit, graphs.dtype))
        return LinkForm.fit(adjacency, self.embedding_dim, self.num_hops, generator)._asdict(), None

    def _fit_attributes(
        self, graphs: Passes[InputGraph], census: Census, generator: torch.Generator
    ) -> tuple[dict[str, Tensor], Solution | None]:
        units, nodes = weighted_units(graphs, census, self.attributes, self.idf), census.num_nodes
        is_used = census.frequency > 0
        pairs = graphs.map(lambda graph: (graph, _prepared(graph.x, units, is_used)))
        mean = torch.zeros_like(census.frequency[is_used])
        if self.readout != "thesis":
            mean = pairs.sum(lambda pair: column_sums(pair[1]), len(mean)) / nodes
        parts = pairs.map(lambda pair: Centered(*pair, mean, census.edge_unit))
        basis, gram, similarity = principal_components(parts, mean, census, self._rank, generator)
        if len(gram) == 0:
            warnings.warn(
                "The rows of 'x' are all alike, or are words that differ only in their total. Pass "
                "attributes='measured' to keep the totals, add a column such as the degree, or for "
                "a single graph pass None as 'x' to embed its links.",
                stacklevel=4,
            )
        found = units._asdict() | {"is_used": is_used, "mean": mean}
        solution, stretched = None, basis
        if self.readout != "plain":
            problem = PenalisedProblem(gram, similarity, self.penalty, self.penalty_weight)
            solution = problem.solve()
            if self.readout == "thesis":
                form = ThesisForm.fit(parts, basis, solution.z, self.num_hops, nodes, generator)
                return found | form._asdict(), solution
            stretched = basis.mixed(parts.agree(direction_weights(problem, solution)))
        found |= LinearForm.fit(parts, stretched.formed(), self.num_hops, nodes)._asdict()
        spare = self.embedding_dim - 2 * len(gram)
        if self.nonlinear and spare > 0 and len(gram) > 0:
            found |= NonlinearForm.fit(parts, basis.formed(), spare, nodes, generator)._asdict()
        return found, solution

    @torch.no_grad()
    def forward(
        self,
        x: Tensor | SparseTensor | Data | None,
        edge_index: Adjacency | None = None,
        edge_weight: Tensor | None = None,
        *,
        num_nodes: int | None = None,
    ) -> Tensor:
        """Embeds the nodes of any graph that has the fitted attributes.

        Without attributes, it embeds the fitted nodes and any that have been appended to them.

        Args:
            x: Attributes of shape `[num_nodes, in_channels]`, `None`, or a `Data` object.
            edge_index: As in `fit`.
            edge_weight: As in `fit`, and in the same unit.
            num_nodes: As in `fit`.

        Returns:
            `[num_nodes, embedding_dim]` on the device of the graph, without gradients. It is
            float64 if `x` is, or without `x` if the weights are, and otherwise float32.
        """
        self._check_fitted()
        known = 0 if self.in_channels else len(self.get_buffer("rarity"))
        graph = read_graph(x, edge_index, edge_weight, num_nodes, fewest_nodes=known)
        graph.check_width(self.in_channels, "the model was fitted on")
        device = graph.x.device
        self._check_output_fits(graph.num_nodes, graph.x.dtype, device)
        with torch.autocast(device.type, enabled=False):
            if self.in_channels:
                return self._embed_attributes(graph)
            adjacency = graph.adjacency_in(self.edge_unit, graph.x.dtype)
            return self._part(LinkForm, device).embed(adjacency, self.embedding_dim, self.num_hops)

    def _embed_attributes(self, graph: InputGraph) -> Tensor:
        device = graph.x.device
        x = _prepared(graph.x, self._part(ColumnUnits, device), self.is_used.to(device))
        part = Centered(graph, x, self.mean, self.edge_unit)
        form: Any = ThesisForm if hasattr(self, "smoothed_projection") else LinearForm
        own, smoothed = self._part(form, device).halves(part, self.num_hops)
        out = own.new_empty(len(own), self.embedding_dim)
        middle, rank = self.embedding_dim // 2, own.size(1)
        left, right = out[:, :middle], out[:, middle:]
        left[:, :rank], right[:, :rank] = own[:, :middle], smoothed
        left, right = left[:, rank:], right[:, rank:]
        del own, smoothed
        if hasattr(self, "landmarks"):
            for rows, features in self._part(NonlinearForm, device).blocks(part):
                left[rows], right[rows] = features.split([left.size(1), right.size(1)], 1)
        else:
            left.zero_()
            right.zero_()
        return out

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.solution = None

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Tensor]:
        weight = state.get("column_weight", torch.zeros(0))
        width = len(weight)
        added = ColumnUnits.all_words(weight)._asdict()
        added |= {"is_used": added["is_word"], "fitted": torch.tensor(width > 0)}
        matrix = (width, min(width, self._rank))
        shapes = {name: tuple(value.shape) for name, value in added.items()}
        shapes |= {"edge_unit": (), "mean": (width,), "projection": matrix}
        shapes |= {"smoothed_projection": matrix} if self.readout == "thesis" else {"length": (2,)}
        return added | {RECORD: self._record(shapes)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, readout={self.readout!r})"


def _prepared(x: Features, units: ColumnUnits, is_used: Tensor) -> Features:
    return select_columns(units.apply(x, order=2)[0], is_used)
