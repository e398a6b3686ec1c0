"""Turning PyG's attention layers into fused ones."""

from typing import TypeVar, cast

import torch
import torch_geometric.nn

from pyg_mer.nn.gat_conv import GATConv

Model = TypeVar("Model", bound=torch.nn.Module)


def accelerate(model: Model) -> Model:
    """Turns every PyG `GATConv` in a model into a fused `GATConv`, in place.

    The layers and their parameters stay the same objects, so optimisers, hooks and checkpoints go
    on working. Subclasses of PyG's layer are left alone.

    Args:
        model: Any module, or one such layer.

    Returns:
        The model.

    Example:
        >>> from torch_geometric.nn import GAT
        >>> isinstance(accelerate(GAT(16, 8, num_layers=2)).convs[0], GATConv)
        True
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"'model' must be a torch.nn.Module, but is a {type(model).__name__}. "
            "Create the model first."
        )
    for module in model.modules():
        if type(module) is torch_geometric.nn.GATConv:
            module.__class__ = GATConv
            GATConv._set_up(cast(GATConv, module), "auto")
    return model
