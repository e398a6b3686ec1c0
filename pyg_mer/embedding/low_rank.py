"""The low-rank embedding of an attributed graph."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from pyg_mer.checks import check_choice, check_count, check_positive
from pyg_mer.embedding import low_rank_fit as passes
from pyg_mer.embedding.attributes import check_width, column_sums, unit_rows
from pyg_mer.embedding.graphs import AttributedGraph, Graphs
from pyg_mer.embedding.solver import PENALTIES, PenalisedProblem, Solution
from pyg_mer.graph.smoothing import LazyWalk
from pyg_mer.inputs import Adjacency
from pyg_mer.linalg.subspace import signs

READOUTS = ("weighted", "plain", "thesis")
# In mean lengths. Nothing averages an isolated node, so in a dense graph it would be an outlier.
MAX_LENGTH = 2.0


class LowRankEmbedding(torch.nn.Module):
    """The low-rank embedding of an attributed graph, from chapter 2 of Deng's thesis (2021).

    `fit` reduces the attributes to their leading principal components `X` and minimises

        ||M - X Z X^T||_F^2 + lambda ||Z||_*,    M = sym(P + P^2),    P = D^-1 A.

    `Z` marks the directions of attribute space on which nearby nodes agree. A node's embedding
    is its attributes with those directions stretched, followed by their average over its
    neighbourhood. Nothing is learned per node, so unseen nodes and graphs embed in the same basis.
    The graph is made undirected, parallel edges add up and self-loops are ignored.

    Args:
        embedding_dim: The width of the output, half of it for each part. Columns beyond the rank
            of the attributes are zero.
        readout: `"weighted"` stretches by `Z`, and `"plain"` is the same without `Z`. `"thesis"`
            is Algorithm 1's embedding, which `Z` only rotates.
        num_hops: How far the average reaches. By default 12, or 3 for `"thesis"`.
        penalty: `"nuclear"` is the problem above. `"semidefinite"` restricts it to positive
            semidefinite `Z`, which gives a closed form. `"frobenius"` penalises `||Z||_F^2`.
            By default `"semidefinite"`, or `"nuclear"` for `"thesis"`.
        penalty_weight: `lambda`. By default it is scaled to the data, or 1 for `"thesis"`.
        idf: Whether to weight attributes by inverse document frequency. By default they are if
            they are counts, row-normalised or not.
        seed: Seeds the randomised SVD. The global generator is left alone.

    Attributes:
        solution: After `fit`, a named tuple of `z`, `gram` (the diagonal of `X^T X`), `similarity`
            (`X^T M X`), `penalty_weight`, `objective` (its value at `z` less its value at 0),
            `duality_gap` (a bound on the objective's distance from the optimum) and `iterations`.
            It is `None` for `"plain"`, and is no part of the `state_dict`.

    Example:
        >>> x = torch.rand(4, 10)
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> model = LowRankEmbedding(16).fit(x, edge_index)
        >>> model(x, edge_index).shape
        torch.Size([4, 16])
    """

    column_weight: Tensor  # [in_channels]
    mean: Tensor  # [in_channels]
    projection: Tensor  # [in_channels, min(in_channels, half of embedding_dim)]
    smoothed_projection: Tensor  # the same shape, for "thesis"
    length: Tensor  # [2], for the other read-outs

    def __init__(
        self,
        embedding_dim: int = 512,
        *,
        readout: str = "weighted",
        num_hops: int | None = None,
        penalty: str | None = None,
        penalty_weight: float | None = None,
        idf: bool | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if readout == "thesis":
            num_hops = 3 if num_hops is None else num_hops
            penalty = "nuclear" if penalty is None else penalty
            penalty_weight = 1.0 if penalty_weight is None else penalty_weight
        self.embedding_dim = embedding_dim
        self.readout = readout
        self.num_hops = 12 if num_hops is None else num_hops
        self.penalty = "semidefinite" if penalty is None else penalty
        self.penalty_weight = penalty_weight
        self.idf = idf
        self.seed = seed
        check_count("embedding_dim", embedding_dim, minimum=2)
        check_choice("readout", readout, READOUTS)
        check_count("num_hops", self.num_hops)
        check_choice("penalty", self.penalty, PENALTIES)
        if penalty_weight is not None:
            check_positive("penalty_weight", penalty_weight)
        check_choice("idf", idf, (None, True, False))
        check_count("seed", seed, minimum=0)
        self.solution: Solution | None = None
        self._allocate(0, torch.get_default_device())

    @property
    def in_channels(self) -> int:
        """The number of attributes that the model was fitted on, or 0 before `fit`."""
        return len(self.column_weight)

    @property
    def _rank(self) -> int:
        return (self.embedding_dim + 1) // 2

    def _allocate(self, in_channels: int, device: torch.device) -> None:
        matrix = (in_channels, min(in_channels, self._rank))
        shapes = {"column_weight": (in_channels,), "mean": (in_channels,), "projection": matrix}
        shapes |= {"smoothed_projection": matrix} if self.readout == "thesis" else {"length": (2,)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64, device=device))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A fresh instance does not know the number of attributes yet.
        if (weight := state_dict.get(prefix + "column_weight")) is not None:
            self._allocate(len(weight), self.column_weight.device)
            self.solution = None
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @torch.no_grad()
    def fit(
        self,
        x: Tensor | SparseTensor | Data | Iterable[Data],
        edge_index: Adjacency | None = None,
        edge_weight: Tensor | None = None,
        *,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> Self:
        """Fits the model, replacing any earlier fit.

        Args:
            x: Dense or sparse attributes of shape `[num_nodes, in_channels]`; the model moves to
                their device. Or a `Data` object. Or a list, data set or loader of graphs, which
                gives the fit of their union: it is read up to 12 times, one item at a time, and
                each item is copied to the model's device.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix, if `x` is attributes.
            edge_weight: Non-negative weights of shape `[num_edges]`.
            process_group: If given, every rank of this group must call `fit` with its own share
                of the graphs, which may be empty, and all get the fit of the union.

        Returns:
            The model.
        """
        graphs = Graphs(x, edge_index, edge_weight, self.column_weight.device, process_group)
        with torch.autocast(graphs.device.type, enabled=False):
            fitted, self.solution = self._fit(graphs)
        self._allocate(graphs.width, graphs.device)
        for name, value in fitted.items():
            self.get_buffer(name)[..., : value.size(-1)] = value
        return self

    def _fit(self, graphs: Graphs) -> tuple[dict[str, Tensor], Solution | None]:
        weight, num_nodes = passes.column_weights(graphs, self.idf)
        graphs.prepare_with(lambda x: unit_rows(x, weight))
        mean = torch.zeros_like(weight)
        if self.readout != "thesis":
            mean = graphs.sum(lambda graph: column_sums(graph.x), graphs.width) / num_nodes
        basis, *moments = passes.reduce_attributes(graphs, mean, self._rank, num_nodes, self.seed)
        if basis.size(1) == 0:
            warnings.warn(
                "All rows of 'x' point the same way, and their lengths are ignored, so every node "
                "gets the same embedding. If the lengths matter, append a constant column.",
                stacklevel=2,
            )
        fitted = {"column_weight": weight, "mean": mean, "projection": basis}
        solution = None
        if self.readout != "plain":
            solution = PenalisedProblem(
                moments[0], moments[1], self.penalty, self.penalty_weight
            ).solve()
            if self.readout == "thesis":
                return fitted | self._rotated_bases(graphs, basis, solution, num_nodes), solution
            fitted["projection"] = basis @ passes.direction_weights(solution)
        length = passes.mean_lengths(graphs, fitted["projection"], mean, self.num_hops, num_nodes)
        return fitted | {"length": length}, solution

    def _rotated_bases(
        self, graphs: Graphs, basis: Tensor, solution: Solution, num_nodes: int
    ) -> dict[str, Tensor]:
        rank = basis.size(1)
        smoothed = passes.smoothed_basis(graphs, self.num_hops, rank, num_nodes, self.seed)
        rotation = torch.linalg.eigh(solution.z).eigenvectors.flip(1)
        rotation = graphs.agree(rotation * signs(rotation))
        return {
            "projection": basis @ rotation,
            "smoothed_projection": smoothed @ rotation[: smoothed.size(1)],
        }

    @torch.no_grad()
    def forward(
        self, x: Tensor | SparseTensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Embeds the nodes of any graph that has the fitted attributes.

        Args:
            x: Dense or sparse attributes of shape `[num_nodes, in_channels]`.
            edge_index: The edges, as `[2, num_edges]` or a sparse matrix.
            edge_weight: Non-negative weights of shape `[num_edges]`.

        Returns:
            `[num_nodes, embedding_dim]` on the device of `x`, without gradients. It is float64 if
            `x` is, and otherwise float32.
        """
        if self.in_channels == 0:
            raise ValueError("The model is not fitted. Call fit, or load a fitted state_dict.")
        graph = AttributedGraph.read(x, edge_index, edge_weight)
        check_width(graph.x, self.in_channels, "the model was fitted on")
        with torch.autocast(graph.x.device.type, enabled=False):
            own, smoothed = self._halves(
                AttributedGraph(unit_rows(graph.x, self.column_weight), graph.edges)
            )
        start = self.embedding_dim // 2
        out = pad(own[:, :start], (0, self.embedding_dim - min(start, own.size(1))))
        out[:, start : start + smoothed.size(1)] = smoothed
        return out

    def _halves(self, graph: AttributedGraph) -> tuple[Tensor, Tensor]:
        walk = LazyWalk(graph.adjacency)
        own = passes.project(graph, self.projection, self.mean)
        if self.readout == "thesis":
            smoothed = walk.power(passes.project(graph, self.smoothed_projection), self.num_hops)
            return normalize(own), normalize(smoothed)
        halves = own, walk.average(own, self.num_hops)
        for half, length in zip(halves, self.length.tolist(), strict=True):
            half.div_(length).renorm_(2, 0, MAX_LENGTH)
        return halves

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, readout={self.readout!r})"
