"""Every use of a private name of PyG, and the rule for what is an edge attribute."""

import copy
from typing import Any

from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN


def edge_attributes(store: EdgeStorage) -> list[str]:
    """The keys of per-edge data other than `edge_index`. Labels are not among them."""
    keys = [key for key in store if "index" not in key and "edge_label" not in key]
    edges = store.num_edges
    guessing = copy.copy(store)  # A store would remember PyG's guesses.
    # A value for the whole graph has length 1, which PyG mistakes for one edge's.
    return [key for key in keys if ("edge" in key or edges > 1) and guessing.is_edge_attr(key)]


class PlainPropagation:
    """Comes before `MessagePassing` among a layer's bases, and keeps PyG's general `propagate`.

    PyG otherwise generates one from the source of each class. A subclass then inherits one that
    ignores explainers.
    """

    propagate = _orig_propagate = _jinja_propagate = MessagePassing.propagate

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass


def generate_propagation(layer: MessagePassing) -> None:
    """Does for a layer that has changed its class what `MessagePassing.__init__` does."""
    layer._set_jittable_templates()


def has_own_propagation(layer: MessagePassing) -> bool:
    """Whether a user has written `propagate` or `edge_updater`, which PyG otherwise generates."""
    modules = {name: getattr(layer, name).__module__ for name in ("propagate", "edge_updater")}
    return any(
        module != MessagePassing.__module__ and not module.endswith(f"_{name}")
        for name, module in modules.items()
    )


def has_message_hooks(layer: MessagePassing) -> bool:
    """Whether a hook needs `propagate` to run, with a message for every edge."""
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._edge_update_forward_pre_hooks
        or layer._edge_update_forward_hooks
    )


def has_fused_hooks(layer: MessagePassing) -> bool:
    return bool(
        layer._message_and_aggregate_forward_pre_hooks or layer._message_and_aggregate_forward_hooks
    )


def run_fused(layer: MessagePassing, matrix: Any, **arguments: Any) -> Tensor:
    """`message_and_aggregate` between its hooks, as `propagate` calls it."""
    for hook in layer._message_and_aggregate_forward_pre_hooks.values():
        matrix, arguments = hook(layer, (matrix, arguments)) or (matrix, arguments)
    out = layer.message_and_aggregate(matrix, **arguments)
    for hook in layer._message_and_aggregate_forward_hooks.values():
        replaced = hook(layer, (matrix, arguments), out)
        out = out if replaced is None else replaced
    return out


def overrides(layer: MessagePassing, base: type, *methods: str) -> bool:
    """Whether the layer's class changes any of these methods of `base`."""
    return any(getattr(type(layer), name) is not getattr(base, name) for name in methods)


def check_edge_mask(layer: MessagePassing, num_edges: int) -> None:
    mask: Tensor | None = layer._edge_mask
    if mask is None:
        raise ValueError("'explain' is set but there is no edge mask. Use PyG's Explainer.")
    if len(mask) != num_edges:
        raise ValueError(
            f"The explainer's edge mask has {len(mask)} entries, but the layer got {num_edges} "
            "edges. Change the edges before calling the explainer, and not inside the model."
        )


def edge_mask(layer: MessagePassing) -> Tensor:
    """The factor that an explainer has set for each of the caller's edges."""
    return layer._edge_mask.sigmoid() if layer._apply_sigmoid else layer._edge_mask


def is_building_output_layer(model: BasicGNN) -> bool:
    return getattr(model, "_is_conv_to_out", False)


def can_be_taken_apart(batch: Batch, store: EdgeStorage) -> bool:
    """Whether a batch still knows which graph each of these edges and attributes came from."""
    slices = batch._slice_dict.get(store._key, batch._slice_dict)
    keys = ["edge_index", *edge_attributes(store)] if "edge_index" in store else []
    return all(key in slices and slices["edge_index"][-1] == store.num_edges for key in keys)
