"""The calling pattern that all propagation modules share."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor

from pyg_mer.checks import check_count, check_positive
from pyg_mer.inputs import Adjacency
from pyg_mer.propagation.problem import Problem, read_problem
from pyg_mer.propagation.result import PropagationResult

Result = TypeVar("Result", bound=PropagationResult)


class Propagation(torch.nn.Module, ABC, Generic[Result]):
    def __init__(self, tol: float, max_iter: int) -> None:
        super().__init__()
        check_positive("tol", tol)
        if tol >= 1:
            raise ValueError(f"'tol' is relative, so it must be below 1, but is {tol!r}.")
        check_count("max_iter", max_iter)
        self.tol = tol
        self.max_iter = max_iter

    def forward(
        self,
        y: Tensor,
        edge_index: Adjacency,
        mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        num_classes: int | None = None,
    ) -> Tensor:
        """Returns class probabilities, `[num_nodes, num_classes]`, without gradients.

        Args:
            y: Class ids, `[num_nodes]` or `[num_nodes, 1]`, with -1 for unlabelled nodes. Or
                one-hot or soft rows, `[num_nodes, num_classes]`, with zeros for unlabelled nodes.
            edge_index: The graph, as `[2, num_edges]`, an `EdgeIndex`, a sparse tensor or a
                `SparseTensor`. Duplicate edges add up, loops are dropped, and a pair of nodes gets
                the larger weight of its two directions.
            mask: The nodes whose labels may be used, as booleans or an index. The rest of `y` is
                never read.
            edge_weight: Non-negative weights, `[num_edges]`. The computation is in float64 if they
                are, or if there are none and the rows of `y` are. Otherwise it is in float32.
            num_classes: The width of the result. By default, one more than the largest class id
                inside `mask`, or the width of the rows of `y`.
        """
        return self.solve(y, edge_index, mask, edge_weight, num_classes=num_classes).probabilities

    def solve(
        self,
        y: Tensor,
        edge_index: Adjacency,
        mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        num_classes: int | None = None,
    ) -> Result:
        """Takes the arguments of `forward`, and also returns scores, reach and convergence."""
        with torch.no_grad():
            problem = read_problem(y, edge_index, mask, edge_weight, num_classes)
            with torch.autocast(y.device.type, enabled=False):
                return self._solve(problem)

    @abstractmethod
    def _solve(self, problem: Problem) -> Result: ...
