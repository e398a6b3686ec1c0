"""The classic methods, each a choice of diagonal and right-hand side."""

import inspect
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyg_mer.checks import check_choice, check_positive
from pyg_mer.frames import check_row_order
from pyg_mer.inputs import Adjacency, as_dense
from pyg_mer.propagation.base import Array, Propagation, plain_arithmetic
from pyg_mer.propagation.labels import as_classes
from pyg_mer.propagation.problem import Problem, read_problem
from pyg_mer.propagation.result import PropagationResult, finish
from pyg_mer.propagation.solver import Convergence, LaplacianSystem, Solved, in_enough_precision
from pyg_mer.sparse import inverse_power

# Takes a diagonal and a right-hand side, and returns (diag(diagonal) - A)^-1 rhs.
Inverse = Callable[[Tensor, Tensor], Tensor]


def gfhf(problem: Problem, inverse: Inverse, *, class_mass: bool = True) -> Tensor:
    graph, labels, _ = problem
    known = labels.dense()
    harmonic = inverse(graph.degree.flatten() * ~labels.is_labelled(), graph.adjacency @ known)
    if class_mass:
        harmonic *= labels.frequencies() * inverse_power(harmonic.sum(0))
    return harmonic + known


def lgc(problem: Problem, inverse: Inverse, *, rho: float = 0.01) -> Tensor:
    root = problem.graph.degree.sqrt()
    return rho * root * inverse((1 + rho) * problem.graph.degree, root * problem.labels.dense())


def mr(problem: Problem, inverse: Inverse, *, eta: float = 1.0) -> Tensor:
    return parw(problem, inverse, absorption=eta * problem.labels.is_labelled().double())


def lpqc(problem: Problem, inverse: Inverse, *, mu1: float = 1.0, mu2: float = 0.1) -> Tensor:
    return mu1 / mu2 * parw(problem, inverse, absorption=mu2)


def parw(problem: Problem, inverse: Inverse, *, absorption: float | Tensor = 0.1) -> Tensor:
    graph, labels, _ = problem
    rate = torch.as_tensor(absorption, dtype=graph.unit.dtype, device=graph.unit.device)
    if rate.dim() and rate.shape != (labels.num_nodes,):
        other = labels.num_nodes - labels.num_rows
        sides = f", and the graph's other side has {other} nodes" if other else ""
        order = ": first those of 'y', then the other side's" if other else ""
        raise ValueError(
            f"'absorption' has shape {list(rate.shape)} but 'y' has {labels.num_rows} rows{sides}. "
            f"Give one number, or one for every node{order}."
        )
    rate = rate.view(-1, 1, 1) * graph.mean_edge_weight()
    return inverse(graph.adjacency.row_sums().view(-1, 1, 1) + rate, rate * labels.dense())


METHODS: dict[str, Callable[..., Tensor]] = {
    method.__name__: method for method in (gfhf, lgc, mr, lpqc, parw)
}


class LaplacianLabelPropagation(Propagation):
    """Five classic methods of label propagation, with one call and one solver.

    With the adjacency matrix `A`, its degrees `D`, the label rows `Y`, `L = D - A`,
    `S = D^-1/2 A D^-1/2` and `J` the diagonal indicator of the labelled nodes:

    - `"gfhf"`: the harmonic function that equals `Y` on the labels, with `class_mass=True`.
    - `"lgc"`: `rho (I - S + rho I)^-1 Y`, with `rho=0.01`.
    - `"mr"`: `eta (L + eta J)^-1 Y`, with `eta=1.0`.
    - `"lpqc"`: `mu1 (L + mu2 I)^-1 Y`, with `mu1=1.0`, `mu2=0.1`.
    - `"parw"`: `(L + diag(absorption))^-1 diag(absorption) Y`, with `absorption=0.1`.

    `class_mass` rescales each class's scores on the unlabelled nodes to sum to its share of the
    labels. `rho` is `1 / alpha - 1` for the `alpha` of PyG and scikit-learn. `eta`, `mu2` and
    `absorption` are counted in mean edge weights, and `absorption` may be a tensor with one entry
    for every node. Probabilities are the scores divided by their sum.

    Args:
        method: One of the names above.
        tol: The relative residual at which the solver stops.
        max_iter: The most solver steps. Stopping there gives a `RuntimeWarning`.
        **parameters: The method's parameters, all positive.

    Example:
        >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> LaplacianLabelPropagation("gfhf")(torch.tensor([0, -1, -1, 1]), path)[:, 1]
        tensor([0.0000, 0.3333, 0.6667, 1.0000])
    """

    easier_system = "use the method 'lgc' with a larger 'rho', such as 0.1"

    def __init__(
        self,
        method: str,
        *,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        **parameters: float | Array,
    ) -> None:
        super().__init__(tol, max_iter)
        check_choice("method", method, list(METHODS))
        accepted = inspect.getfullargspec(METHODS[method]).kwonlyargs
        for name, value in parameters.items():
            if name not in accepted:
                raise TypeError(f"'{name}' is no parameter of {method!r}, which takes {accepted}.")
            if name == "class_mass":
                check_choice(name, value, (True, False))
            elif name == "absorption" and isinstance(value, Tensor | np.ndarray):
                parameters[name] = rates = as_dense(name, value)
                for extreme in torch.aminmax(rates.detach()):
                    check_positive(name, extreme.item())
            else:
                check_positive(name, value)
        self.method = method
        self.method_parameters = parameters

    def forward(
        self,
        y: Array,
        edge_index: Adjacency | Array,
        mask: Array | None = None,
        edge_weight: Array | None = None,
        *,
        num_classes: int | None = None,
    ) -> Tensor:
        """Returns class probabilities, `[num_nodes, num_classes]`, without gradients.

        The arguments are those of `ImbalancedLabelPropagation.forward`, less `x` and `prior`.
        """
        return self.solve(y, edge_index, mask, edge_weight, num_classes=num_classes).probabilities

    def solve(
        self,
        y: Array,
        edge_index: Adjacency | Array,
        mask: Array | None = None,
        edge_weight: Array | None = None,
        *,
        num_classes: int | None = None,
    ) -> PropagationResult:
        """Takes the arguments of `forward`, and also returns scores, reach and convergence."""
        check_row_order(y=y, mask=mask)
        y, num_classes, _ = as_classes(y, mask, num_classes)
        with plain_arithmetic(y):
            problem = read_problem(y, edge_index, mask, edge_weight, num_classes)
            scores, convergence = in_enough_precision(self._scores, problem, self._stopping)
        self._check(convergence)
        graph, labels, counts = problem
        # Far from every label, the scores of the methods that absorb are below the solver's error.
        error = self.tol * scores.clamp_(min=0).square().mean().sqrt()
        nearby = counts.where(counts.any(2, keepdim=True), labels.frequencies())
        floor = nearby * (error.clamp_(min=1e-30) / nearby.sum(2, keepdim=True))
        mass = scores + graph.components.spread(floor)
        return PropagationResult(
            *finish(problem, scores, mass.div_(mass.sum(2, keepdim=True))), *convergence
        )

    def _scores(self, problem: Problem) -> Solved:
        solves: list[Convergence] = []

        def inverse(diagonal: Tensor, rhs: Tensor) -> Tensor:
            values, convergence = LaplacianSystem(problem.graph, diagonal).solve(
                rhs, self._stopping
            )
            solves.append(convergence)
            return values

        return Solved(METHODS[self.method](problem, inverse, **self.method_parameters), solves[0])

    def extra_repr(self) -> str:
        settings = (f"{name}={value}" for name, value in self.method_parameters.items())
        return ", ".join([repr(self.method), *settings])
