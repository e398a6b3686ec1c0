"""Predicts a number for every node."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from pyg_mer.checks import check_choice
from pyg_mer.frames import check_row_order
from pyg_mer.inputs import Adjacency, as_dense
from pyg_mer.kernels import precision
from pyg_mer.propagation.base import Array, Propagation, check_auto_or_positive, plain_arithmetic
from pyg_mer.propagation.blend import Blend
from pyg_mer.propagation.constants import SCARCE_LABELS
from pyg_mer.propagation.labels import count_rows, masked_nodes
from pyg_mer.propagation.problem import Problem, pose, read_problem

# Numbers become a soft tag this close to a half, where the logistic model is linear.
REACH = 0.1


@dataclass(frozen=True, eq=False)
class ValueResult:
    """The outcome of propagating numbers.

    Attributes:
        values: A prediction for every node, shaped like `y`. Known nodes keep their values.
            Integers give float64.
        labelled: The ids of the known nodes, ascending.
        out_of_fold: Their predictions from the other known values.
        estimated_r2: The share of the known values' variance that `out_of_fold` explains, or NaN
            if they are all equal.
        weights: Each base model's weight, by name, as in `ImbalancedResult`.
    """

    values: Tensor = field(repr=False)
    labelled: Tensor = field(repr=False)
    out_of_fold: Tensor = field(repr=False)
    estimated_r2: float
    weights: dict[str, Any] = field(repr=False)


class ValuePropagation(Propagation):
    """Predicts real values on a graph from the known ones, with nothing to tune.

    It has the base models, the settings and the inputs of `ImbalancedLabelPropagation`.

    Example:
        >>> path = torch.stack([torch.arange(99), torch.arange(1, 100)])
        >>> values = ValuePropagation()(torch.arange(100.0), path, torch.arange(0, 100, 3))
        >>> values[48:53].round()
        tensor([48., 49., 50., 51., 52.])
    """

    def __init__(
        self,
        *,
        decay: float | Literal["auto"] = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        progress: bool | None = None,
    ) -> None:
        super().__init__(tol, max_iter)
        check_auto_or_positive("decay", decay, or_zero=True)
        check_choice("progress", progress, (None, True, False))
        self.decay, self.progress = decay, progress

    def forward(
        self, y: Array, edge_index: Adjacency | Array, mask: Array | None = None,
        edge_weight: Array | None = None, *, x: Adjacency | Array | None = None,
    ) -> Tensor:  # fmt: skip
        """Returns a value for every node. `y` is `[num_nodes]` or a column, NaN if unknown."""
        return self._solve(y, edge_index, mask, edge_weight, x, False).values

    def solve(
        self, y: Array, edge_index: Adjacency | Array, mask: Array | None = None,
        edge_weight: Array | None = None, *, x: Adjacency | Array | None = None,
    ) -> ValueResult:  # fmt: skip
        """Takes the arguments of `forward`, and also says how good the values are."""
        return self._solve(y, edge_index, mask, edge_weight, x, True)

    def _solve(
        self, y: Array, edge_index: Adjacency | Array, mask: Array | None,
        edge_weight: Array | None, x: object, cross_fit: bool,
    ) -> ValueResult:  # fmt: skip
        check_row_order(y=y, mask=mask, x=x)
        y = as_dense("y", y)
        with plain_arithmetic(y):
            if y.numel() != count_rows(y):
                raise ValueError(f"'y' has shape {list(y.shape)}. Predict one column at a time.")
            nodes = masked_nodes(as_dense("mask", mask), len(y), y.device)
            nodes = nodes[~y.flatten()[nodes].isnan()]
            known = y.flatten()[nodes].double()
            if len(known) == 0 or known.isinf().any():
                raise ValueError("'y' needs known values, all finite. Mark the others with NaN.")
            dtype = precision(y.dtype) if y.is_floating_point() else known.dtype
            tag = known.new_zeros(len(y), 1, dtype=dtype)
            problem = read_problem(tag, edge_index, nodes, edge_weight, 1, "tags", blended=True)
            blend = Blend(self.decay, self._stopping, self.progress).reading(problem, x)
            tame = _without_wild(known, blend, problem)
            mean = tame.mean()
            scale = (tame - mean).abs().max().clamp(min=1e-300) / REACH
            problem = _with_tag(problem, 0.5 + (tame - mean) / scale)
            found = blend(problem)
            held_out = blend.cross_validate(problem) if cross_fit else found.held_out[nodes]
            values, held_out = (
                mean + scale * (logits[: len(y), 0].diff()[:, 0].double().sigmoid() - 0.5)
                for logits in (found.logits, held_out)
            )
            if x is None:  # Edges alone give no reason to go beyond the known values.
                values, held_out = (v.clamp_(tame.min(), tame.max()) for v in (values, held_out))
        self._check(found.convergence, stacklevel=4)
        error = (held_out - known).square().sum() / (known - known.mean()).square().sum()
        r2 = float(1 - error) if known.min() < known.max() else torch.nan
        values = values.index_copy_(0, nodes, known).to(dtype).view(y.shape)
        return ValueResult(values, nodes, held_out.to(values), r2, found.weights)


def _with_tag(problem: Problem, tag: Tensor) -> Problem:
    rows = torch.stack([1 - tag, tag], 1)[:, None].to(problem.labels.rows)
    return pose(problem.graph, problem.labels._replace(rows=rows))


def _without_wild(known: Tensor, blend: Blend, problem: Problem) -> Tensor:
    """Draws in the values that lie further beyond the middle 98% than that range is wide.

    Only distinct values count, so that rare values among many zeros are not taken for wild. Nor
    are those that predict each other, such as a high run on a path: they widen the range.
    """
    distinct = known.unique()
    if len(distinct) < 5:
        return known
    outer = 1 + len(distinct) // 100
    ends = distinct[[outer, -1 - outer]]
    widths = 1 + (SCARCE_LABELS / len(distinct)) ** 4  # A few values can lie close by chance.

    def beyond(end: int) -> Tensor:
        return (known - ends[end]) / (ends[end] - ends[1 - end]) > widths

    for end in 0, 1:
        if (far := beyond(end)).sum() > 1:
            held_out = blend(_with_tag(problem, far.double())).held_out[problem.labels.nodes]
            chance = held_out.diff().flatten().sigmoid()
            if (predicted := far & (chance > 0.25)).any():
                ends[end] = known[predicted].median()
    return known.clamp(*ends).where(beyond(0) | beyond(1), known)
