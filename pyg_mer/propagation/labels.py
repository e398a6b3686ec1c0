"""Reads and checks every way of giving labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_mer.checks import check_count, check_is_tensor
from pyg_mer.limits import check_fits_memory

# A result holds scores and probabilities, and a caller soon makes a third matrix of that size.
OUTPUT_COPIES = 3


class Labels(NamedTuple):
    """The labelled nodes. Only classes that have a label get a column, so unused ids are free."""

    nodes: Tensor  # [labels], ascending
    rows: Tensor  # [labels, columns], the non-zero part of Y
    classes: Tensor  # [columns], the class of each column
    num_nodes: int
    num_classes: int

    def dense(self) -> Tensor:
        """`Y`, with a row for every node."""
        zeros = self.rows.new_zeros(self.num_nodes, len(self.classes))
        return zeros.index_copy_(0, self.nodes, self.rows)

    def is_labelled(self) -> Tensor:
        flags = self.nodes.new_zeros(self.num_nodes, dtype=torch.bool)
        return flags.index_fill_(0, self.nodes, True)

    def frequencies(self) -> Tensor:
        return self.rows.sum(0) / self.rows.sum()

    def widen(self, values: Tensor) -> Tensor:
        """Adds a column of zeros for every class without a label."""
        if len(self.classes) == self.num_classes:
            return values
        return values.new_zeros(len(values), self.num_classes).index_copy_(1, self.classes, values)


def count_rows(y: Tensor) -> int:
    """The number of nodes, once the type and shape of `y` are checked."""
    check_is_tensor("y", y)
    if y.dim() not in (1, 2):
        raise ValueError(
            f"'y' must have shape [num_nodes] or [num_nodes, num_classes], but has "
            f"{list(y.shape)}. Give every node a class id or a row."
        )
    return len(y)


def holds_ids(y: Tensor) -> bool:
    return y.dim() == 1 or y.size(1) == 1


def read_labels(
    y: Tensor, mask: Tensor | None, num_classes: int | None, dtype: torch.dtype
) -> Labels:
    """Reads class ids or rows. What lies outside `mask` is never looked at."""
    num_nodes = count_rows(y)
    if num_classes is not None:
        check_count("num_classes", num_classes)
    nodes = _masked_nodes(mask, num_nodes, y.device)
    given = y.to_dense()[nodes]
    if holds_ids(y):
        given = _class_ids(given.flatten())
        known = given >= 0
    else:
        given = _class_rows(given, dtype)
        known = given.any(1)
    nodes, given = nodes[known], given[known]
    if len(nodes) == 0:
        raise ValueError(
            f"'y' has no label{'' if mask is None else ' inside the mask'}: it needs at least one "
            "class id other than -1, or one row that is not zero."
        )

    needed = int(given.max()) + 1 if holds_ids(y) else y.size(1)
    num_classes = needed if num_classes is None else int(num_classes)
    if num_classes < needed:
        raise ValueError(
            f"'num_classes' is {num_classes}, but 'y' has {needed} classes. Raise it or omit it."
        )
    _check_scores_fit(num_nodes, num_classes, needed, dtype, y.device)
    if holds_ids(y):
        classes, column = given.unique(return_inverse=True)
        rows = torch.zeros(len(nodes), len(classes), dtype=dtype, device=y.device)
        rows.scatter_(1, column[:, None], 1)
    else:
        classes = given.any(0).nonzero().flatten()
        rows = given[:, classes]
    return Labels(nodes, rows, classes, num_nodes, num_classes)


def _masked_nodes(mask: Tensor | None, num_nodes: int, device: torch.device) -> Tensor:
    if mask is None:
        return torch.arange(num_nodes, device=device)
    check_is_tensor("mask", mask)
    if mask.dim() == 0 or mask.numel() != len(mask):
        raise ValueError(
            f"'mask' must have one dimension, but has shape {list(mask.shape)}. "
            "Pick one split, as in mask[:, 0]."
        )
    if mask.is_floating_point():
        raise TypeError(f"'mask' must be boolean or an index, but is {mask.dtype}. Call bool().")
    mask = mask.flatten().to(device)
    if mask.dtype in (torch.bool, torch.uint8):
        if len(mask) != num_nodes:
            raise ValueError(
                f"'mask' has {len(mask)} entries but 'y' has {num_nodes} rows. "
                "Give both one entry for every node."
            )
        return mask.nonzero().flatten()
    nodes = mask.long().unique()
    outside = nodes[(nodes < 0) | (nodes >= num_nodes)]
    if len(outside):
        raise IndexError(
            f"'mask' names node {int(outside[0])}, but 'y' has {num_nodes} rows. "
            "Number the nodes from 0, and give every node a row."
        )
    if len(mask) == num_nodes > 2 and nodes[-1] <= 1:
        raise TypeError(
            f"'mask' is {mask.dtype}, so an index, but holds a 0 or 1 for every node. Call bool()."
        )
    return nodes


def _class_ids(values: Tensor) -> Tensor:
    ids = values.long()
    bad = values[(ids < -1) | (ids != values)]
    if len(bad):
        raise ValueError(
            f"'y' holds {bad[0].item()}, which is no class id. Use whole numbers from 0, and -1 "
            "or 'mask' for unlabelled nodes. Soft labels need one column for every class."
        )
    return ids


def _class_rows(values: Tensor, dtype: torch.dtype) -> Tensor:
    rows = values.to(dtype)
    bad = rows[~(rows.isfinite() & (rows >= 0))]
    if len(bad):
        raise ValueError(
            f"The rows of 'y' must be finite and non-negative, but hold {float(bad[0])}. "
            "Use a row of zeros or 'mask' for an unlabelled node, and softmax for logits."
        )
    return rows


def _check_scores_fit(
    num_nodes: int, num_classes: int, needed: int, dtype: torch.dtype, device: torch.device
) -> None:
    given = num_classes > needed
    check_fits_memory(
        OUTPUT_COPIES * num_nodes * num_classes * dtype.itemsize,
        device,
        (f"'num_classes' is {num_classes}" if given else f"'y' names class {needed - 1}")
        + f" for {num_nodes} nodes",
        "Number the classes from 0, with -1 for unlabelled nodes.",
    )
