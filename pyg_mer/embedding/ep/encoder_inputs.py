"""Reads and checks what the encoders are given."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyg_mer.checks import check_same_device
from pyg_mer.embedding.graph import Matrix, Vector
from pyg_mer.inputs import as_dense

Input: TypeAlias = Matrix | tuple[Matrix, Vector]


def read_inputs(
    inputs: Mapping[str, Input] | None, names: list[str], num_nodes: int, device: torch.device
) -> list[tuple[Tensor, Tensor]]:
    """For each name, the rows of its input and the node that owns each."""
    inputs = {} if inputs is None else inputs
    if not isinstance(inputs, Mapping):
        raise TypeError(
            f"'inputs' must be a dict, but is a {type(inputs).__name__}. Key it by the names of "
            f"the encoders, {names}."
        )
    if set(inputs) != set(names):
        raise ValueError(
            f"'inputs' has {list(inputs)} but 'encoders' has {names}. "
            "Give one entry for each encoder."
        )
    return [_read_input(name, inputs[name], num_nodes, device) for name in names]


def count_rows(inputs: Mapping[str, Input] | None) -> int:
    """The number of nodes, if an input has one row for each, or else 0."""
    given = inputs.values() if isinstance(inputs, Mapping) else ()
    return max((rows.shape[0] for rows in given if getattr(rows, "shape", ())), default=0)


def _read_input(
    name: str, given: Input, num_nodes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    name = f"inputs[{name!r}]"
    parts: Sequence[Any] = given if isinstance(given, tuple | list) else (given,)
    if len(parts) not in (1, 2) or any(getattr(part, "shape", ()) == () for part in parts):
        raise TypeError(
            f"'{name}' must be a tensor with rows or a pair of them, (values, nodes), but is a "
            f"{type(given).__name__}. Convert numbers with torch.tensor, and join rows that are "
            "tensors with torch.stack."
        )
    parts = [as_dense(name, part) for part in parts]
    for part in parts:
        check_same_device(name, part.device, "edge_index", device)
    values = parts[0].detach()
    owner = parts[1] if len(parts) == 2 else torch.arange(num_nodes, device=device)
    if owner.dim() != 1 or owner.dtype not in (torch.int32, torch.int64):
        raise TypeError(
            f"The nodes of '{name}' must be a vector of ids, but are {owner.dtype} of shape "
            f"{list(owner.shape)}. Convert a mask with torch.as_tensor(mask).nonzero()[:, 0], "
            "and other ids with torch.as_tensor(ids).long().flatten()."
        )
    if len(values) != len(owner):
        raise ValueError(
            f"'{name}' has {len(values)} rows for {len(owner)} nodes. "
            "Give one row a node, or a pair (values, nodes) that names each row's node."
        )
    if len(outside := owner[(owner < 0) | (owner >= num_nodes)]):
        raise IndexError(
            f"'{name}' names node {int(outside[0])}, but there are {num_nodes} nodes. "
            "Number the nodes from 0."
        )
    if not values.isfinite().all():
        raise ValueError(
            f"'{name}' holds NaN or infinite values. Pass only the other rows, as a pair "
            "(values, nodes) that names each row's node."
        )
    return values, owner.long()
