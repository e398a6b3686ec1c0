"""Reads and checks every way of giving labels."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_mer.checks import as_count, check_is_tensor
from pyg_mer.frames import class_column, is_pandas, kind_of, read_classes
from pyg_mer.inputs import as_dense
from pyg_mer.limits import check_fits_memory

# A result holds scores and probabilities, and a caller soon makes a third matrix of that size.
OUTPUT_COPIES = 3
# Of a matrix with a column for each class that has a label, as the solver holds them.
WORKING_COPIES = 6

# Which columns the labels get: the classes that have a label, all classes, or two for each tag.
Form = Literal["used", "all", "tags"]


class Labels(NamedTuple):
    """The labelled nodes of some tasks, each a choice among classes.

    Ordinary labels are one task, in which a class without a label needs no column, so unused
    ids are free. With `multilabel`, each tag is a task with the two classes "no" and "yes".
    """

    nodes: Tensor  # [labels], ascending
    rows: Tensor  # [labels, tasks, classes], the non-zero part of Y
    classes: Tensor  # each class's or tag's column in a result
    num_nodes: int
    num_classes: int
    multilabel: bool
    num_rows: int  # of `y`. Further nodes are the other side of a two-sided graph.

    def dense(self) -> Tensor:
        """`Y`, with a row for every node."""
        return self.hold(self.rows.new_zeros(self.num_nodes, *self.rows.shape[1:]), self.rows)

    def hold(self, values: Tensor, rows: Tensor) -> Tensor:
        """Overwrites the labelled nodes' values with `rows`."""
        return values.index_copy_(0, self.nodes, rows)

    def is_labelled(self) -> Tensor:
        flags = self.nodes.new_zeros(self.num_nodes, dtype=torch.bool)
        return flags.index_fill_(0, self.nodes, True)

    def distributions(self) -> Tensor:
        return self.rows / self.rows.sum(2, keepdim=True)

    def weights(self) -> Tensor:
        """`[labels, 1, 1]`: each row's size over that of the rows that matter, and at most 1."""
        size = self.rows.sum((1, 2), keepdim=True).double()
        size = size / size.max()
        return (size * size.sum() / size.square().sum()).clamp_(max=1).to(self.rows.dtype)

    def frequencies(self) -> Tensor:
        return self.rows.sum(0) / self.rows.sum((0, 2))[:, None]

    def are_of_one_class(self) -> bool:
        return not self.multilabel and int(self.frequencies().count_nonzero()) == 1

    def widen(self, values: Tensor) -> Tensor:
        """A column for each tag or class, of zeros for a class without a label."""
        if self.multilabel:
            return values[..., 1].contiguous()
        if len(self.classes) == self.num_classes:
            return values[:, 0].contiguous()
        zeros = values.new_zeros(len(values), self.num_classes)
        return zeros.index_copy_(1, self.classes, values[:, 0])


def as_classes(
    y: Any, mask: Any, num_classes: int | None
) -> tuple[Tensor, int | None, list[Any] | None]:
    """`as_dense` for classes, then `num_classes` and any names, which set it if it is `None`.

    Only the rows in `mask` count.
    """
    column, written = class_column(y)
    if not is_pandas(column, "Series") or kind_of(column) != "category":
        return as_dense("y", y), num_classes, None
    out = torch.full((len(column),), torch.nan, dtype=torch.float64, device="cpu")
    nodes = masked_nodes(as_dense("mask", mask), len(column), out.device)
    ids, names = read_classes(column.iloc[nodes.numpy()], written)
    if names and num_classes is None:
        num_classes = len(names)
    return out.index_copy_(0, nodes, torch.from_numpy(ids)), num_classes, names


def count_rows(y: Tensor) -> int:
    """The number of nodes, once the shape of `y` is checked."""
    if y.dim() not in (1, 2):
        raise ValueError(
            f"'y' must have shape [num_nodes] or [num_nodes, num_classes], but has "
            f"{list(y.shape)}. Give every node a class id or a row."
        )
    return len(y)


def holds_ids(y: Tensor, form: Form) -> bool:
    return form != "tags" and (y.dim() == 1 or y.size(1) == 1)


def read_labels(
    y: Tensor, mask: Tensor | None, num_classes: int | None, dtype: torch.dtype, form: Form
) -> Labels:
    """Reads class ids, rows or tags. What lies outside `mask` is never looked at."""
    multilabel = form == "tags"
    num_nodes, ids = count_rows(y), holds_ids(y, form)
    if num_classes is not None:
        num_classes = as_count("num_classes", num_classes)
    if multilabel and y.dim() == 1:
        raise ValueError(
            "With multilabel=True, 'y' needs a column for each tag, but has shape "
            f"{list(y.shape)}. Pass y[:, None] for one tag, or leave 'multilabel' out for classes."
        )
    nodes = masked_nodes(mask, num_nodes, y.device)
    given = y[nodes]
    if ids:
        given = _class_ids(given.flatten())
        known = given >= 0
    else:
        given = given.to(dtype)
        # A node may have no tag at all, which shows only if the unlabelled nodes are marked.
        empty_counts = multilabel and (mask is not None or bool(_is_missing(given).any()))
        known = ~_is_missing(given).all(1) & (given.any(1) | empty_counts)
    kept = known.nonzero().flatten()
    nodes, given = nodes[kept], given[kept]
    if len(nodes) == 0:
        raise ValueError(
            f"'y' has no label{'' if mask is None else ' inside the mask'}: it needs at least one "
            "class id that is not negative, or one row that is not zero."
        )

    needed = int(given.max()) + 1 if ids else y.size(1)
    num_classes = needed if num_classes is None else num_classes
    if num_classes < needed or (multilabel and num_classes > needed):
        raise ValueError(
            f"'num_classes' is {num_classes}, but 'y' has {needed} classes. Make them agree, and "
            "give any 'prior' a column for each."
        )
    cause = (
        f"'num_classes' is {num_classes}"
        if num_classes > needed
        else f"'y' names class {needed - 1}"
    )
    _check_fits(OUTPUT_COPIES * num_classes, num_nodes, dtype, y.device, cause)
    if form != "used":
        classes = torch.arange(num_classes, device=y.device)
    else:
        classes = given.unique() if ids else given.any(0).nonzero().flatten()
    cause = f"'y' has {len(classes)} classes"
    _check_fits(WORKING_COPIES * len(classes), num_nodes, dtype, y.device, cause)
    if multilabel:
        rows = _tag_rows(given)
    elif ids:
        rows = (given[:, None, None] == classes).to(dtype)
    else:
        rows = pad(_class_rows(given), (0, num_classes - needed))[:, None, classes]
    return Labels(nodes, rows, classes, num_nodes, num_classes, multilabel, num_nodes)


def check_are_classes(labels: Labels, are_counted: bool) -> None:
    """Dozens of ids that nearly all differ are numbers, unless they are a few shots at classes."""
    count, classes = len(labels.nodes), labels.rows.size(2)
    # Ids of classes fill most of an evenly spaced range, wherever it starts. Gaps say nothing if
    # the caller has counted or named the classes.
    gaps = [] if are_counted else labels.classes.diff().tolist()
    few_shots = sum(gaps) / max(math.gcd(*gaps), 1) < 1.25 * classes < labels.num_rows / 2
    if count >= classes > max(0.8 * count, 30) and not few_shots:
        raise ValueError(
            f"'y' has {classes} classes among {count} labels. If they are numbers to predict, use "
            "ValuePropagation. If they are classes, number them 0, 1, 2 and so on, label more "
            "nodes or pass a fixed 'gamma'."
        )


def masked_nodes(mask: Tensor | None, num_nodes: int, device: torch.device) -> Tensor:
    if mask is None:
        return torch.arange(num_nodes, device=device)
    check_is_tensor("mask", mask)
    if mask.dim() == 0 or mask.numel() != len(mask):
        raise ValueError(
            f"'mask' must have one dimension, but has shape {list(mask.shape)}. "
            "Pick one split, as in mask[:, 0]."
        )
    if mask.is_floating_point():
        raise TypeError(
            f"'mask' must be boolean or an index, but is {mask.dtype}. Pass mask != 0, or for an "
            "index torch.as_tensor(mask).long()."
        )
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
            f"'mask' is {mask.dtype}, so an index, but holds a 0 or 1 for every node. "
            "Pass mask != 0."
        )
    return nodes


def _is_missing(values: Tensor) -> Tensor:
    """NaN, or a negative whole number, as -1 and the -100 that torch's losses ignore."""
    return values.isnan() | ((values < 0) & (values.long() == values))


def _class_ids(values: Tensor) -> Tensor:
    if values.dtype == torch.uint8 and (values == 255).any():
        raise ValueError(
            "'y' is uint8 and holds 255, which is what that type makes of -1. Pass "
            "torch.as_tensor(y).to(torch.int8) if it marks unlabelled nodes, and "
            "torch.as_tensor(y).long() if it is a class."
        )
    ids, missing = values.long(), _is_missing(values)
    bad = values[~missing & (ids != values)]
    if len(bad):
        raise ValueError(
            f"'y' holds {bad[0].item()}, which is no class id. Use whole numbers from 0, and -1 "
            "or 'mask' for unlabelled nodes. Soft labels need one column for every class, and "
            "numbers need ValuePropagation."
        )
    return ids.masked_fill(missing, -1)


def _class_rows(rows: Tensor) -> Tensor:
    bad = rows[~(rows.isfinite() & (rows >= 0))]
    if len(bad):
        raise ValueError(
            f"The rows of 'y' must be finite and non-negative, but hold {float(bad[0])}. "
            "Use a row of zeros or 'mask' for an unlabelled node, and softmax for logits."
        )
    if ((rows == 1).sum(1) > 1).any():
        raise ValueError(
            "A row of 'y' holds several ones. If they are tags, use "
            "ImbalancedLabelPropagation(multilabel=True). If they are shares of one label, divide "
            "each row by its sum."
        )
    return rows


def _tag_rows(tags: Tensor) -> Tensor:
    bad = tags[~((tags >= 0) & (tags <= 1))]
    if len(bad):
        raise ValueError(
            f"With multilabel=True, a labelled row of 'y' must lie between 0 and 1, but holds "
            f"{float(bad[0])}. Use 0 for a tag that a node lacks, and 'mask' for unlabelled nodes."
        )
    return torch.stack([1 - tags, tags], dim=2)


def _check_fits(
    columns: int, num_nodes: int, dtype: torch.dtype, device: torch.device, cause: str
) -> None:
    check_fits_memory(
        num_nodes * columns * dtype.itemsize,
        device,
        f"{cause} for {num_nodes} nodes",
        "Number the classes from 0, with -1 for unlabelled nodes, and leave 'num_classes' out. To "
        "predict numbers, use ValuePropagation.",
    )
