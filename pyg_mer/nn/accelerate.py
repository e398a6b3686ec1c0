"""Turning PyG's layers into fused ones and back, and telling which ones are."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch_geometric.nn import MessagePassing

from pyg_mer import compat, nn
from pyg_mer.checks import check_choice
from pyg_mer.nn import dense_steps
from pyg_mer.nn.base import FusedLayer

Model = TypeVar("Model", bound=torch.nn.Module)
FUSED = {kind.plain_class: kind for kind in (getattr(nn, name) for name in nn.__all__)}


def accelerate(model: Model, *, fast_dropout: bool = True) -> Model:
    """Makes a PyG model faster on the CPU, in place and with the same results.

    Each layer that `pyg_mer.nn` has becomes that layer. While the model is called, its dropout and
    its large linear maps also run on this package's kernels, whether they are modules or calls of
    `torch.nn.functional`. The modules and parameters stay the same objects, so optimisers, hooks
    and checkpoints go on working. `acceleration_report` tells what changed. `restore` undoes it.

    Args:
        model: Any module, or one layer.
        fast_dropout: Draw dropout from a faster generator, which `torch.manual_seed` seeds. The
            distribution is the same. With False, a seed draws the masks that it draws in PyG.

    Returns:
        The model.

    Warns:
        UserWarning: If no graph layer of the model can be made faster.

    Example:
        >>> from torch_geometric.nn import GCN
        >>> isinstance(accelerate(GCN(16, 8, num_layers=2)).convs[0], nn.GCNConv)
        True
    """
    _check_model(model)
    check_choice("fast_dropout", fast_dropout, (True, False))
    _remove_hooks(model)
    layer: Any
    for layer in model.modules():
        if type(layer) in FUSED:
            compat.change_class(layer, FUSED[type(layer)])
            layer._set_up("auto")
        if isinstance(layer, FusedLayer) and layer.plain_class is not None:
            layer.fast_dropout = fast_dropout
    begin = dense_steps.Begin(model, fast_dropout)
    for module in ({*_parts(model)} | {model}) - {*begin.transformers}:
        module.register_forward_pre_hook(begin, prepend=True)
        module.register_forward_hook(dense_steps.end, always_call=True)
    report = acceleration_report(model)
    if all(report.obstacles.values()):
        warnings.warn(
            f"accelerate can speed up no graph layer of this {type(model).__name__}, only its "
            f"dropout and linear maps.\n{report}",
            stacklevel=2,
        )
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate` in place, and turns every layer of `pyg_mer.nn` into PyG's own.

    Unless the model holds a `SERWConv` or your own subclass of those layers, it then pickles and
    loads without this package.

    Returns:
        The model.
    """
    _check_model(model)
    _remove_hooks(model)
    layer: Any
    for layer in model.modules():
        if type(layer) in FUSED.values():
            layer._take_down()
            compat.change_class(layer, layer.plain_class)
    return model


class AccelerationReport:
    """Which graph layers of a model run on this package's kernels. Print it to see them.

    Attributes:
        obstacles: For each layer's name in the model, None if it does, or else the reason why not.
    """

    def __init__(self, layers: dict[str, MessagePassing]) -> None:
        self._kinds = {name: type(layer).__name__ for name, layer in layers.items()}
        self.obstacles = {name: _obstacle(layer) for name, layer in layers.items()}

    def __repr__(self) -> str:
        lines = [
            f"{name or 'the model'} ({self._kinds[name]}): "
            + ("fast" if obstacle is None else f"unchanged, as {obstacle}")
            for name, obstacle in self.obstacles.items()
        ]
        return "\n".join(lines) or "The model has no MessagePassing layer."


def acceleration_report(model: torch.nn.Module) -> AccelerationReport:
    """Tells which graph layers of a model are fast at present, and why the others are not.

    Example:
        >>> from torch_geometric.nn import EdgeConv, SAGEConv
        >>> layers = [SAGEConv(4, 4), SAGEConv(4, 4, aggr="lstm"), EdgeConv(torch.nn.Linear(8, 4))]
        >>> acceleration_report(accelerate(torch.nn.ModuleList(layers)))
        0 (SAGEConv): fast
        1 (SAGEConv): unchanged, as its aggregation is LSTMAggregation
        2 (EdgeConv): unchanged, as pyg_mer.nn has no such layer
    """
    _check_model(model)
    modules = model.named_modules()
    return AccelerationReport({n: each for n, each in modules if isinstance(each, MessagePassing)})


def _obstacle(layer: MessagePassing) -> str | None:
    if isinstance(layer, FusedLayer):
        return layer._obstacle()
    if type(layer) in FUSED:
        return "accelerate was not called on it"
    for base in type(layer).__mro__:
        if base in FUSED:
            return f"it is a subclass of PyG's {base.__name__}, and not of the one in pyg_mer.nn"
    return "pyg_mer.nn has no such layer"


def _check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"'model' must be a torch.nn.Module, but is a {type(model).__name__}. "
            "Create the model first."
        )


def _parts(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The networks directly inside a model, which methods such as `GAE.encode` call alone."""
    for child in () if isinstance(model, dense_steps.TRANSFORMERS) else model.children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):
            yield from _parts(child)
        elif not isinstance(child, FusedLayer | torch.jit.ScriptModule) and [*child.children()]:
            yield child


def _remove_hooks(model: torch.nn.Module) -> None:
    for module in model.modules():
        compat.remove_forward_hooks(
            module, lambda hook: hook is dense_steps.end or isinstance(hook, dense_steps.Begin)
        )
    if (mode := compat.find_mode(dense_steps.DenseSteps)) is not None and not mode.is_running():
        compat.remove_mode(mode)
