"""What attention scores are made from. Autograd sees through both functions."""

import torch
from torch import Tensor
from torch_geometric.utils import remove_self_loops
from torch_geometric.utils.loop import compute_loop_attr

from pyg_mer.sparse.backends.compressed import Compressed


def head_dots(x: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The dot products of each row's heads with those of two `[1, heads, channels]` vectors."""
    split = x.unflatten(1, first.shape[1:])
    return (split * first).sum(2), (split * second).sum(2)


def head_dots_gradients(
    x: Tensor, first: Tensor, second: Tensor, first_grad: Tensor, second_grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    split, grads = x.unflatten(1, first.shape[1:]), (first_grad[..., None], second_grad[..., None])
    one, other = ((split * grad).sum(0, keepdim=True) for grad in grads)
    return (grads[0] * first + grads[1] * second).reshape(x.shape), one, other


def with_loop_features(
    rows: Compressed,
    edge_index: Tensor,
    features: Tensor,
    loops: int,
    fill_value: float | Tensor | str,
) -> Tensor:
    """The features of the entries, where `rows` holds the edges with their loops replaced."""
    if torch.compiler.is_compiling() or rows.other.size(0) != edge_index.size(1) + loops:
        edge_index, features = remove_self_loops(edge_index, features)
    added = compute_loop_attr(edge_index.long(), features, rows.size, False, fill_value)
    features = torch.cat([features, added[:loops]])
    return features if rows.order is None else features.index_select(0, rows.order)
