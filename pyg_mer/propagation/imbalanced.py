"""Label propagation for few labels and skewed classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor

from pyg_mer.checks import check_choice, check_positive
from pyg_mer.inputs import Adjacency, as_dense
from pyg_mer.propagation.base import Array, Propagation, plain_arithmetic
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.features import embed, feature_logits
from pyg_mer.propagation.fixed import Fixed, fit_fixed
from pyg_mer.propagation.labels import Form
from pyg_mer.propagation.potential import Potential, solve_potential
from pyg_mer.propagation.prior import count_classes, prior_logits, read_prior
from pyg_mer.propagation.probabilities import class_probabilities
from pyg_mer.propagation.problem import Problem, read_problem
from pyg_mer.propagation.result import PropagationResult, finish
from pyg_mer.propagation.steady import Steady, fit_steady
from pyg_mer.propagation.support import Support

# Takes the probabilities of the graph alone, and returns logits that also use `x` or `prior`.
Evidence = Callable[[Problem, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class ImbalancedResult(PropagationResult):
    """A `PropagationResult` that also ranks the nodes, and can be scored at another `gamma`.

    Its `scores` are `gamma Z + b` for a fixed `gamma`, and `Z` divided by the label counts if
    balanced. With `gamma="auto"`, `x` or `prior` they are centred log-probabilities.

    Attributes:
        gamma: The value given, or `None` for automatic or balanced scores.
        decay: The value given, or the least that was chosen for any component.
    """

    gamma: float | None
    decay: float
    _fitted: Fixed | Steady = field(repr=False)
    _evidence: Evidence | None = field(repr=False)

    @property
    def predictions(self) -> Tensor:
        """Every node's most probable class, or with `multilabel` whether it has each tag."""
        multilabel = self._fitted.potential.problem.labels.multilabel
        return self.probabilities > 0.5 if multilabel else super().predictions

    @cached_property
    def ranking(self) -> Tensor:
        """How close each node is to each class's labels, `[num_nodes, num_classes]`.

        It is the time that short random walks from those labels spend at the node, divided by
        that of walks from everywhere. So 1 is average, a component without such a label has 0, and
        nodes of different components compare. The part above 1 counts for more at a node with many
        links. It uses neither the other classes, `x` nor `prior`.
        """
        potential = self._ranking_potential
        graph, labels, _ = potential.problem
        support, spread = (
            Support(graph.adjacency, graph.components).of_nodes,
            graph.components.spread,
        )
        return labels.widen(potential.ranking(potential.values, support, spread))

    @cached_property
    def _ranking_potential(self) -> Potential:
        potential = self._fitted.potential
        if self.decay > 0:
            return potential
        with plain_arithmetic(potential.values):  # Endless walks forget where they began.
            return solve_potential(potential.problem, "auto", potential.stopping)

    def with_gamma(self, gamma: float) -> "ImbalancedResult":
        """The result that this fixed `gamma` gives, at no new solve."""
        check_positive("gamma", gamma)
        with plain_arithmetic(self.scores):
            return _result(self._fitted.potential, float(gamma), self._evidence)


class ImbalancedLabelPropagation(Propagation):
    """Classifies nodes from a few labels, even with skewed classes, and needs no training.

    It extends the method of Jianjin Deng, "Machine Learning with Graphs", PhD thesis, The
    University of Texas at Arlington, May 2021. Take the adjacency matrix `A`, its degrees `D` and
    the label rows `Y`. In every connected component, with `b` its label counts divided by the sum
    of its degrees, it solves

        ((1 + decay) D - A) Z = Y - D b,    sum(D Z) = 0.

    By default the classes are read from `Z` so that their sizes suit the label counts and
    neighbours agree. A fixed `gamma` scores `gamma Z + b` instead, which on a connected graph with
    `decay=0` is the method as published.

    It is called as PyG's `LabelPropagation` is, and has no learnable parameters.

    Args:
        gamma: `"auto"` for the default above, or the weight of the graph against the label counts:
            small values favour the classes with many labels.
        decay: How fast a label's influence fades: it spans about `decay ** -0.5` hops. It also
            bounds the number of solver steps. `"auto"` is 0.01, or as much less as it takes to
            reach nearly all of a component. With 0 it never fades.
        balanced: Whether to score `Z` divided by the label counts, and ignore `gamma`. Choose it
            to find most nodes of a rare class at the cost of many false alarms.
        multilabel: Whether `y` has a column of 0s and 1s for each tag, of which a node may have
            any number. Each tag gets its own probability. Without a `mask` or rows of -1 or NaN to
            mark the unlabelled nodes, a row of zeros is one.
        tol: The relative residual at which the solver stops.
        max_iter: The most solver steps. Stopping there gives a `RuntimeWarning`.

    Example:
        >>> import torch
        >>> edge_index = torch.tensor([[0, 1, 2, 2, 3, 4, 5], [1, 2, 0, 3, 4, 5, 3]])
        >>> y = torch.tensor([0, -1, -1, -1, -1, 1, -1])
        >>> result = ImbalancedLabelPropagation().solve(y, edge_index)
        >>> result.predictions[result.reached]
        tensor([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        gamma: float | Literal["auto"] = "auto",
        *,
        decay: float | Literal["auto"] = "auto",
        balanced: bool = False,
        multilabel: bool = False,
        tol: float = 1e-6,
        max_iter: int = 10_000,
    ) -> None:
        super().__init__(tol, max_iter)
        for name, value in ("gamma", gamma), ("decay", decay):
            if not isinstance(value, str):
                check_positive(name, value, or_zero=name == "decay")
            elif value != "auto":
                raise ValueError(f"'{name}' must be 'auto' or a number, but is {value!r}.")
        check_choice("balanced", balanced, (True, False))
        check_choice("multilabel", multilabel, (True, False))
        self.gamma = gamma
        self.decay = decay
        self.balanced = balanced
        self.multilabel = multilabel

    def forward(
        self,
        y: Array,
        edge_index: Adjacency | Array,
        mask: Array | None = None,
        edge_weight: Array | None = None,
        *,
        num_classes: int | None = None,
        x: Adjacency | Array | None = None,
        prior: Array | None = None,
    ) -> Tensor:
        """Returns class probabilities, `[num_nodes, num_classes]`, without gradients.

        NumPy arrays and SciPy sparse matrices may stand for any of the tensors.

        Args:
            y: Class ids, `[num_nodes]` or `[num_nodes, 1]`, negative or NaN for unlabelled nodes.
                Or one-hot or soft rows, `[num_nodes, num_classes]`, with zeros for those.
            edge_index: The graph, as `[2, num_edges]`, an `EdgeIndex`, a sparse tensor or a
                `SparseTensor`. Duplicate edges add up, loops are dropped, and a pair of nodes gets
                the larger weight of its two directions.
            mask: The nodes whose labels may be used, as booleans or an index. The rest of `y` is
                never read.
            edge_weight: Non-negative weights, `[num_edges]`. The computation is in float64 if they
                are, or if there are none and the rows of `y` are. Otherwise it is in float32.
            num_classes: The width of the result. By default, one more than the largest class id
                inside `mask`, or the width of the rows of `y`.
            x: Node features, `[num_nodes, num_features]`, dense or sparse. They are weighed
                against the graph, with nothing to tune.
            prior: Any model's class probabilities, `[num_nodes, num_classes]`, to be corrected
                along the graph. Pass `x` or `prior`, not both.
        """
        return self.solve(
            y, edge_index, mask, edge_weight, num_classes=num_classes, x=x, prior=prior
        ).probabilities

    def solve(
        self,
        y: Array,
        edge_index: Adjacency | Array,
        mask: Array | None = None,
        edge_weight: Array | None = None,
        *,
        num_classes: int | None = None,
        x: Adjacency | Array | None = None,
        prior: Array | None = None,
    ) -> ImbalancedResult:
        """Takes the arguments of `forward`, and also returns scores, ranking and convergence."""
        if x is not None and prior is not None:
            raise ValueError("Pass either 'x' or 'prior', such as that of a model trained on 'x'.")
        y, prior = as_dense("y", y), as_dense("prior", prior)
        with plain_arithmetic(y):
            if prior is not None:
                num_classes = count_classes(prior, num_classes)
            form: Form = "tags" if self.multilabel else "used" if prior is None else "all"
            problem = read_problem(y, edge_index, mask, edge_weight, num_classes, form)
            evidence: Evidence | None = None
            if x is not None:
                evidence = partial(feature_logits, embed(x, problem), self.balanced)
            elif prior is not None:
                evidence = partial(prior_logits, read_prior(prior, problem.labels), self.balanced)
            potential = solve_potential(problem, self.decay, self._stopping)
            return self._checked(
                _result(potential, None if self.balanced else self.gamma, evidence)
            )

    def extra_repr(self) -> str:
        settings = f"gamma={self.gamma!r}, decay={self.decay!r}, balanced={self.balanced}"
        return settings + ", multilabel=True" * self.multilabel


def _result(
    potential: Potential, gamma: float | Literal["auto"] | None, evidence: Evidence | None
) -> ImbalancedResult:
    """The scores are balanced if `gamma` is None."""
    problem = potential.problem
    spread = problem.graph.components.spread
    fitted: Fixed | Steady
    if gamma == "auto":
        fitted, logits = fit_steady(potential)
        gamma, scores = None, None
    else:
        gamma = None if gamma is None else float(gamma)
        fitted, scores = fit_fixed(potential, gamma)
        logits = fitted.logits(potential.values, spread)
    probabilities = class_probabilities(potential, potential.values, logits, spread)
    if evidence is not None:
        known = problem.labels.hold(probabilities, problem.labels.distributions())
        scores, probabilities = None, softmax(evidence(problem, known))
    if scores is None:
        scores = probabilities.clamp(min=torch.finfo(logits.dtype).tiny).log_()
        scores -= scores.mean(2, keepdim=True)
    outputs = finish(problem, scores, probabilities)
    return ImbalancedResult(
        *outputs, *potential.convergence, gamma, float(potential.decay.min()), fitted, evidence
    )
