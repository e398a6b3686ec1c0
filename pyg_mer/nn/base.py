"""What every fused layer shares: choosing its path, reading its two sides, keeping its graph."""

import operator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import SumAggregation

from pyg_mer import compat, devices, inputs
from pyg_mer.checks import check_choice, check_same_device
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels.primitive import KERNELS, choice, use_kernel
from pyg_mer.nn.edges import Loops
from pyg_mer.nn.graph import Graph, find_graph
from pyg_mer.sparse import Features, SparseMatrix
from pyg_mer.sparse.cache import LayerCache
from pyg_mer.sparse.features import as_features

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_DISPATCHERS = ("propagate", "edge_updater")


class _Running(use_kernel):
    """Also pauses the mode of `accelerate`, which would slow each of a layer's many small calls."""

    def __enter__(self) -> None:
        super().__enter__()
        self.mode = compat.pause_mode("pyg_mer.nn.dense_steps")

    def __exit__(self, *_: object) -> None:
        if self.mode is not None:
            compat.resume_mode(self.mode)
        super().__exit__()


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
    # The methods that the layer does not call. A user who changes one needs PyG's own path.
    steps: ClassVar[tuple[str, ...]] = (
        "message", "aggregate", "update", "edge_update", "message_and_aggregate",
    )  # fmt: skip
    _stock_steps: ClassVar[list[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("pyg_mer."):
            cls._stock_steps = [getattr(cls, name) for name in cls.steps]
            if cls.plain_class is not None and cls.__doc__ is None:
                cls.__doc__ = (
                    f"PyG's `{cls.__name__}` with the same arguments, `state_dict` and results. It "
                    "also takes `kernel`, as in `use_kernel`."
                )

    def __init__(self, *arguments: Any, kernel: str = "auto", **options: Any) -> None:
        check_choice("kernel", kernel, KERNELS)
        options = {name: _with_plain_integers(value) for name, value in options.items()}
        super().__init__(*map(_with_plain_integers, arguments), **options)
        self._set_up(kernel)

    def _set_up(self, kernel: str) -> None:
        """Everything that the layer has beyond PyG's."""
        self.kernel, self.fast_dropout, self._cache = kernel, True, LayerCache()

    def _take_down(self) -> None:
        del self.kernel, self.fast_dropout, self._cache

    def _running(self) -> use_kernel:
        return _Running(self.kernel)

    def _obstacle(self) -> str | None:
        """Why the layer needs a message for each edge at present, if it does."""
        kind, own, aggregation = type(self), self.__dict__, self.aggr_module
        if self.explain:
            return "an explainer is at work on it"
        if type(aggregation) not in self.aggregations:
            return f"its aggregation is {type(aggregation).__name__}"
        fused_hooks = "message_and_aggregate" in self.steps and compat.has_fused_hooks(self)
        if fused_hooks or compat.has_message_hooks(self) or not compat.is_untouched(aggregation):
            return "a hook or a patch needs its messages"
        for name, step in zip(self.steps, self._stock_steps, strict=True):
            if name in own or getattr(kind, name) is not step:
                return f"its '{name}' is overridden"
        for name in _DISPATCHERS:
            if not compat.is_pygs_choice(own[name] if name in own else getattr(kind, name)):
                return f"its '{name}' is overridden"
        return None

    def _takes(self, x: Any, graph: Any) -> bool:
        """Whether a call of one of PyG's layers on these features runs on the kernels."""
        if compat.is_exporting() or compat.is_transformed() or self._obstacle() is not None:
            return False
        if compat.is_compiling() and not compat.COMPILES_LAYERS:
            return False
        if not (isinstance(x, Tensor) or inputs.is_matrix(x)):
            return False
        like = x if isinstance(x, Tensor) else x.storage.col()
        if like.is_cpu or choice.kernel != "auto":
            return True
        # PyG forms no messages once a compiler fuses them, or if it can multiply by the graph.
        multiplies = self.fuse and (
            inputs.is_matrix(graph)
            or (self.SUPPORTS_FUSED_EDGE_INDEX and getattr(graph, "is_sorted_by_col", False))
        )
        if not like.is_cuda or multiplies or compat.is_compiling():
            return False
        return devices.outweighs_launches(inputs.count_edges(graph), self._spared_channels(x))

    def _spared_channels(self, x: Any) -> int:
        """The width of the messages that the layer does not form when it runs on torch alone."""
        return 0

    def _read_sides(self, x: Any, graph: Any, size: Any = None, flipped: bool = False) -> Sides:
        """`x` is one set of features, or like `size` a pair: sources first, unless `flipped`."""
        source, target = x if isinstance(x, (tuple, list)) else (x, x)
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


def _with_plain_integers(value: Any) -> Any:
    """PyG takes an integer of NumPy or torch for a pair of widths."""
    if type(value) is tuple:
        return tuple(map(_with_plain_integers, value))
    is_tensor = isinstance(value, Tensor) and value.dim() == 0 and value.dtype in _INTEGERS
    return int(value) if is_tensor or isinstance(value, np.integer) else value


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
