"""Gives a stored graph its new self-loops and sorts it, with every edge attribute kept in line."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import EdgeStorage, GlobalStorage

from pyg_mer.kernels.structure import is_sorted, pair_keys
from pyg_mer.serw.walks import mean_weights

FillValue = float | Mapping[str, Any] | None
NODE_NAMES = re.compile(r"x|y|z|pos|normal|feat|tf|batch|n_id|node_.*|.*_mask")


def edge_attributes(store: EdgeStorage) -> list[str]:
    """The keys of per-edge data, other than pairs of nodes and the labels of such pairs."""
    own_pairs = "edge_label_index" in store
    keys = [
        key
        for key, value in store.items()
        if not ("index" in key and getattr(value, "ndim", 1) != 1)
        and not ("edge_label" in key and own_pairs)
    ]
    edges = store.num_edges
    guessing = copy.copy(store)  # A store would remember PyG's guesses.
    # A value for the whole graph has length 1, which PyG mistakes for one edge's.
    return [key for key in keys if ("edge" in key or edges > 1) and guessing.is_edge_attr(key)]


def store_sorted(
    store: EdgeStorage, looped: Tensor, name: str, edge_serw: Tensor, fill_value: FillValue
) -> None:
    """Replaces the edges by `looped`, which has new loops at its end and `edge_serw` as weights.

    They are sorted as `coalesce` sorts them, since it moves no attribute but `edge_attr` along.
    """
    loops, changed = looped.size(1) - store.edge_index.size(1), {name: edge_serw}
    in_order = is_sorted(looped[0], looped[1])
    if in_order and not loops:
        store[name] = edge_serw
        return
    for key in _per_edge_keys(store, fill_value, loops > 0) - {name}:
        if not loops:
            changed[key] = store[key]
        elif key == "edge_weight":
            changed[key] = _with_loop_weights(store.edge_weight, looped)
        else:
            changed[key] = _padded(key, store[key], loops, fill_value)
    order = pair_keys(looped[0], looped[1]).argsort(stable=True)
    moved = {key: _taken(values, order) for key, values in changed.items()}
    store.update({"edge_index": looped.index_select(1, order), **moved})


def _per_edge_keys(store: EdgeStorage, fill_value: FillValue, gains_loops: bool) -> set[str]:
    """A name with "edge" shows that data belong to the edges. For the rest the caller must say.

    In a relation of a `HeteroData` they can belong to nothing else, but new loops need a value.
    """
    named = dict(fill_value) if isinstance(fill_value, Mapping) else {}
    keys = set(edge_attributes(store))
    # PyG takes these for the nodes'. Unless loops make the counts differ, nothing would show it.
    if not gains_loops and isinstance(store, GlobalStorage) and store.num_nodes == store.num_edges:
        keys |= {key for key in copy.copy(store).node_attrs() if not NODE_NAMES.fullmatch(key)}
    for key in sorted(keys - named.keys()):
        if not gains_loops and "edge" not in key and isinstance(store, GlobalStorage):
            raise ValueError(
                f"The edges are sorted, and '{key}' has as many rows as there are edges. If it "
                f"belongs to the nodes or the graph, pass fill_value={{{key!r}: None}}. If it "
                f"belongs to the edges, pass fill_value={{{key!r}: 0}} to move it with them."
            )
        if gains_loops and ("edge" not in key or "edge_label" in key):
            raise ValueError(
                f"'{key}' has one row for each edge, and the edges are sorted and gain self-loops. "
                f"Pass fill_value={{{key!r}: ...}} with a value for loops to move it with the "
                "edges, or with None to leave it as it is."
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


def _taken(values: Any, order: Tensor) -> Any:
    if isinstance(values, Tensor):
        return values.index_select(0, order.to(values.device))
    positions = order.tolist()
    return values[positions] if isinstance(values, np.ndarray) else [values[i] for i in positions]
