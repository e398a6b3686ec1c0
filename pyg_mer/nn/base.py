"""What every fused layer shares: choosing its path, reading its two sides, keeping its graph."""

import operator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import SumAggregation

from pyg_mer import compat, inputs
from pyg_mer.checks import check_choice, check_same_device
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels.primitive import KERNELS
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.graph import Graph, find_graph
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.cache import LayerCache
from pyg_mer.sparse.features import as_features

# The methods that a fused layer does not call. A user who changes one needs PyG's own path.
STEPS = ("message", "aggregate", "update", "edge_update")
_DISPATCHERS = ("propagate", "edge_updater")


class Sides(NamedTuple):
    """The features of the nodes that send and of those that receive. They may be one object."""

    source: Features
    target: Features | None
    shape: tuple[int, int]  # targets by sources


class FusedLayer(compat.Rerouted):
    """A `MessagePassing` layer that can run as sparse products, with no message for each edge.

    It comes first among the bases of a layer, before PyG's class if there is one.
    """

    aggregations: ClassVar[tuple[type, ...]] = (SumAggregation,)  # Those that the layer can fuse.
    _steps: ClassVar[list[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("pyg_mer."):
            cls._steps = [getattr(cls, name) for name in STEPS]

    def __init__(self, *arguments: Any, kernel: str = "auto", **options: Any) -> None:
        check_choice("kernel", kernel, KERNELS)
        super().__init__(*arguments, **options)
        self._set_up(kernel)

    def _set_up(self, kernel: str) -> None:
        """Everything that the layer has beyond PyG's."""
        self.kernel = kernel
        self._cache = LayerCache()

    def _fuses(self) -> bool:
        """Whether nothing needs the messages: no explainer, hook, override or other aggregation."""
        kind, own, aggregation = type(self), self.__dict__, self.aggr_module
        if self.explain or compat.has_message_hooks(self):
            return False
        if type(aggregation) not in self.aggregations or not compat.is_untouched(aggregation):
            return False
        for name, step in zip(STEPS, self._steps, strict=True):
            if name in own or getattr(kind, name) is not step:
                return False
        for name in _DISPATCHERS:
            if not compat.is_pygs_choice(own[name] if name in own else getattr(kind, name)):
                return False
        return True

    def _read_sides(self, x: Any, graph: Any, size: Any = None, flipped: bool = False) -> Sides:
        """`x` is one set of features, or like `size` a pair: sources first, unless `flipped`."""
        source, target = x if isinstance(x, tuple | list) else (x, x)
        if flipped:
            source, target, size = target, source, None if size is None else size[::-1]
        same = target is source
        if type(source) is not Tensor or source.layout != torch.strided or source.dim() < 2:
            source = as_features(source, self._cache)
        if same or target is not None:
            target = source if same else as_features(target, self._cache)
        sources, targets = source.shape[-2], None if target is None else target.shape[-2]
        if (
            size is None
            and targets is None
            and (isinstance(graph, SparseMatrix) or inputs.is_matrix(graph))
        ):
            size = sources, graph.size(0)
        if size is not None:
            targets = _checked_targets(sources, targets, size)
        return Sides(source, target, (sources if targets is None else targets, sources))

    def _graph(self, given: Adjacency, sides: Sides, loops: Loops) -> tuple[Graph, Tensor | None]:
        """The layer's graph, and its values if it is given as a matrix."""
        graph, values = find_graph(given, sides.shape, self.flow, loops, self._cache)
        if (device := graph.pattern.by_row.ptr.device) != sides.source.device:
            check_same_device("edge_index", device, "x", sides.source.device)
        return graph, values


def _checked_targets(sources: int, targets: int | None, size: Any) -> Any:
    sizes = [n if n is None or isinstance(n, torch.SymInt) else operator.index(n) for n in size]
    if len(sizes) != 2 or any(
        None not in (rows, given) and rows != given
        for rows, given in zip((sources, targets), sizes, strict=True)
    ):
        raise ValueError(
            f"'size' gives {sizes} nodes that send and receive, but 'x' has {[sources, targets]} "
            "rows. Pass a pair of features for a bipartite graph."
        )
    return sizes[1] if targets is None else targets
