"""Giving a stored graph its new self-loops, with every edge attribute kept in line."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import EdgeStorage

from pyg_mer.pyg import edge_attributes
from pyg_mer.serw.walks import mean_weights
from pyg_mer.sparse import pair_keys

FillValue = float | Mapping[str, Any] | None


def store_looped(
    store: EdgeStorage, looped: Tensor, name: str, edge_serw: Tensor, fill_value: FillValue
) -> None:
    """Replaces the edges by `looped`, which has the loops at its end and `edge_serw` as weights."""
    edges = store.edge_index.size(1)
    changed = {name: edge_serw}
    for key in _per_edge_keys(store, fill_value) - {name}:
        if key == "edge_weight":
            changed[key] = _with_loop_weights(store.edge_weight, looped)
        else:
            changed[key] = _padded(key, store[key], looped.size(1) - edges, fill_value)
    if (order := _sorted_order(looped, edges)) is not None:
        looped, changed = looped[:, order], {key: _taken(v, order) for key, v in changed.items()}
    store.update({"edge_index": looped, **changed})


def _per_edge_keys(store: EdgeStorage, fill_value: FillValue) -> set[str]:
    """A name with "edge" shows that data belong to the edges. For the rest the caller must say."""
    named = dict(fill_value) if isinstance(fill_value, Mapping) else {}
    keys = set(edge_attributes(store))
    if "edge_label" in store and "edge_label_index" not in store:
        keys |= {"edge_label"} if len(store.edge_label) == store.num_edges else set()
    for key in sorted(keys - named.keys()):
        if "edge" not in key or key == "edge_label":
            raise ValueError(
                f"'{key}' has one row for each edge, and new self-loops would need one too. Pass "
                f"fill_value={{{key!r}: ...}} with their value, or with None to leave it as it is."
            )
    keys |= {key for key in named if key in store and len(store[key]) == store.num_edges}
    return {key for key in keys if named.get(key, 0) is not None}


def _with_loop_weights(weight: Tensor, looped: Tensor) -> Tensor:
    given, loops = looped.tensor_split([len(weight)], dim=1)
    dtype = weight.dtype if weight.is_floating_point() else torch.get_default_dtype()
    means = mean_weights(given.unbind(), weight.flatten(), int(looped.max()) + 1)[loops[0]]
    return torch.cat([weight.to(dtype), means.to(dtype).view(-1, *weight.shape[1:])])


def _padded(key: str, values: Any, count: int, fill_value: FillValue) -> Any:
    fill = fill_value.get(key) if isinstance(fill_value, Mapping) else fill_value
    if isinstance(values, np.ndarray):
        floating = values.dtype.kind == "f"
    else:
        floating = isinstance(values, Tensor) and values.is_floating_point()
    if fill is None and not floating:
        raise ValueError(
            f"New self-loops need a value of '{key}', and none is right for every graph. "
            f"Pass fill_value={{{key!r}: ...}}."
        )
    fill = 1 if fill is None else fill
    if isinstance(values, Tensor):
        if isinstance(fill, str):
            raise TypeError(f"The 'fill_value' of '{key}' is {fill!r}. Pass a number, or one row.")
        row = torch.as_tensor(fill, dtype=values.dtype, device=values.device)
        return torch.cat([values, row.expand(count, *values.shape[1:])])
    if isinstance(values, np.ndarray):
        return np.concatenate([values, np.full((count, *values.shape[1:]), fill, values.dtype)])
    return [*values, *[fill] * count]


def _sorted_order(looped: Tensor, edges: int) -> Tensor | None:
    """The order that keeps the first `edges` sorted as they are, if they are."""
    first, second = looped
    for major, minor in (first, second), (second, first), (first, first), (second, second):
        keys = pair_keys(major, minor)
        if (keys[:edges].diff() >= 0).all():
            return keys.argsort(stable=True)
    return None


def _taken(values: Any, order: Tensor) -> Any:
    if isinstance(values, Tensor):
        return values.index_select(0, order.to(values.device))
    positions = order.tolist()
    return values[positions] if isinstance(values, np.ndarray) else [values[i] for i in positions]
