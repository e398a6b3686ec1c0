"""Label propagation for few labels and skewed classes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from torch import Tensor

from pyg_mer.checks import check_choice, check_positive
from pyg_mer.frames import check_row_order
from pyg_mer.inputs import Adjacency, as_dense
from pyg_mer.propagation.base import Array, Propagation, check_auto_or_positive, plain_arithmetic
from pyg_mer.propagation.blend import Blend
from pyg_mer.propagation.classes import softmax
from pyg_mer.propagation.columns import check_prior_columns
from pyg_mer.propagation.fixed import Fixed, Support, fit_fixed
from pyg_mer.propagation.labels import Form, as_classes, check_are_classes
from pyg_mer.propagation.potential import Potential, solve_potential
from pyg_mer.propagation.prior import count_classes, read_prior
from pyg_mer.propagation.problem import Problem, read_problem
from pyg_mer.propagation.result import PropagationResult, finish
from pyg_mer.propagation.solver import Convergence
from pyg_mer.propagation.splits import contrast


@dataclass(eq=False)
class Given:
    """The inputs of a solve, and what a result computes from them only when asked."""

    problem: Problem
    blend: Blend

    @cached_property
    def potential(self) -> Potential:
        with plain_arithmetic(self.problem.counts):
            return solve_potential(self.problem, self.blend.decay, self.blend.stopping)

    @cached_property
    def fading(self) -> Potential:
        """Endless walks forget where they began, so a ranking needs some decay."""
        auto = replace(self, blend=replace(self.blend, decay="auto"))
        return (self if self.blend.decay else auto).potential


@dataclass(frozen=True, eq=False)
class ImbalancedResult(PropagationResult):
    """A `PropagationResult` that also says how good it is, and ranks the nodes.

    Its `scores` are centred log-probabilities. For a fixed `gamma` on the graph alone they are
    `gamma Z + b`, or `Z` over the label counts if balanced, and nothing is cross-validated:
    `weights`, `out_of_fold` and `estimated_accuracy` are then `None`.

    Attributes:
        gamma: The value given, or `None` for automatic or balanced scores.
        decay: The value given, or the least that was chosen for any component.
        labelled: The ids of the labelled nodes, ascending.
        weights: Each base classifier's weight, by name, and with `multilabel` for each tag. It
            is for scores with a root mean square of 1, so that the weights compare.
    """

    gamma: float | None
    decay: float
    _given: Given = field(repr=False)
    _blend: Blend = field(repr=False)
    _fitted: Fixed | Tensor = field(repr=False)  # the blend's logits
    labelled: Tensor = field(repr=False)
    weights: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def predictions(self) -> Tensor:
        """Every node's most probable class, or with `multilabel` whether it has each tag."""
        multilabel = self._given.problem.labels.multilabel
        return self.probabilities > 0.5 if multilabel else super().predictions

    @cached_property
    def out_of_fold(self) -> Tensor | None:
        """`[len(labelled), num_classes]`: those nodes' probabilities without their own labels.

        When first read, it runs the model four more times, each without a quarter of the labels.
        """
        if self.weights is None:
            return None
        problem, blend = self._given.problem, self._blend
        if "prior" not in self.weights and blend.prior is not None:  # The labels cannot judge it.
            blend = replace(blend, prior=None)
        with plain_arithmetic(self.scores):
            return problem.labels.widen(softmax(blend.cross_validate(problem)))

    @property
    def estimated_accuracy(self) -> float | None:
        """The accuracy of `out_of_fold` on the labels or tags, or `None` for one class."""
        labels = self._given.problem.labels
        if labels.are_of_one_class() or self.out_of_fold is None:
            return None
        found = self.out_of_fold
        guess = found[..., None] > 0.5 if labels.multilabel else found[:, None, labels.classes]
        guess = guess.long() if labels.multilabel else guess.argmax(2, keepdim=True)
        hits = labels.distributions().gather(2, guess)
        return float((hits * labels.weights()).mean() / labels.weights().mean())

    @cached_property
    def ranking(self) -> Tensor:
        """How much each node resembles each class's labels, `[num_nodes, num_classes]`.

        It is the time that short random walks from those labels spend at the node, divided by
        that of walks from everywhere. So 1 is average, a component without such a label has 0, and
        nodes of different components compare. The part above 1 counts for more at a node with many
        links. With `x` and only positive labels the features count too, in every component.
        """
        given = self._given
        graph, labels, _ = given.problem
        support, spread = Support(graph).of_nodes, graph.components.spread
        ranking = given.fading.ranking(given.fading.values, support, spread)[: labels.num_rows]
        positive = (labels.rows == labels.rows.sum(2, keepdim=True)).all(0)[:, -1]
        if positive.any() and given.blend.prior is None and not given.blend.graph_alone:
            with plain_arithmetic(ranking):
                # Tags that every labelled node has are all the same problem.
                plain = ranking[:, positive][:, :1, -1:]
                ranking[:, positive, -1] = given.blend.from_positives(given.problem, plain)[:, 0]
        return labels.widen(ranking)

    def with_gamma(self, gamma: float) -> "ImbalancedResult":
        """The result that this fixed `gamma` gives. On the graph alone, one solve serves all."""
        check_positive("gamma", gamma)
        with plain_arithmetic(self.scores):
            return _result(self._given, float(gamma), False)


class ImbalancedLabelPropagation(Propagation):
    """Classifies the nodes of any graph from any number of labels, with nothing to tune.

    Cheap base classifiers score every node from the labels, the edges and any features.
    Cross-validation on the labels decides what each weighs, and calibrates the probabilities.

    The first of them is the method of Jianjin Deng, "Machine Learning with Graphs", PhD thesis, The
    University of Texas at Arlington, May 2021. Take the adjacency matrix `A`, its degrees `D` and
    the label rows `Y`. In every connected component, with `b` its label counts divided by the sum
    of its degrees, it solves

        ((1 + decay) D - A) Z = Y - D b,    sum(D Z) = 0.

    A fixed `gamma` scores `gamma Z + b` alone, which is the quickest call. On a connected graph
    with `decay=0` it is the method as published.

    It is called as PyG's `LabelPropagation` is, and keeps nothing between calls.

    Args:
        gamma: `"auto"` for the blend, or the weight of the graph against the label counts: small
            values favour the classes with many labels. With `x` or `prior`, it is one of the
            base classifiers.
        decay: How fast a label's influence fades: it spans about `decay ** -0.5` hops. It also
            bounds the number of solver steps. `"auto"` is 0.01, or as much less as it takes to
            reach nearly all of a component. With 0 it never fades.
        balanced: Whether to treat the classes as equally large, whatever their labels. Choose it
            to find most nodes of a rare class at the cost of many false alarms.
        multilabel: Whether `y` has a column of 0s and 1s for each tag, of which a node may have
            any number. Each tag gets its own probability. Without a `mask` or rows of -1 or NaN to
            mark the unlabelled nodes, a row of zeros is one.
        tol: The relative residual at which the solver stops. The blend needs only its root.
        max_iter: The most solver steps. Stopping there gives a `RuntimeWarning`.
        progress: Whether the blend shows a progress bar. By default it appears after two seconds.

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
        progress: bool | None = None,
    ) -> None:
        super().__init__(tol, max_iter)
        check_auto_or_positive("gamma", gamma)
        check_auto_or_positive("decay", decay, or_zero=True)
        check_choice("progress", progress, (None, True, False))
        check_choice("balanced", balanced, (True, False))
        check_choice("multilabel", multilabel, (True, False))
        self.gamma = gamma
        self.decay = decay
        self.balanced = balanced
        self.multilabel = multilabel
        self.progress = progress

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
                `SparseTensor`. Duplicate edges add up and loops are dropped. One that states a
                rectangular shape has two sets of nodes, and `y` must match one of them.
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
        result = self._solve(y, edge_index, mask, edge_weight, num_classes, x, prior)
        self._check(Convergence(result.iterations, result.residual, result.converged))
        return result.probabilities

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
        """Takes the arguments of `forward`, and also returns scores, ranking and quality."""
        result = self._solve(y, edge_index, mask, edge_weight, num_classes, x, prior)
        self._check(Convergence(result.iterations, result.residual, result.converged))
        return result

    def _solve(
        self, y: Array, edge_index: Adjacency | Array, mask: Array | None,
        edge_weight: Array | None, num_classes: int | None, x: object, prior: Array | None,
    ) -> ImbalancedResult:  # fmt: skip
        if x is not None and prior is not None:
            raise ValueError("Pass either 'x' or 'prior', such as that of a model trained on 'x'.")
        check_row_order(y=y, mask=mask, x=x, prior=prior)
        if self.multilabel:
            dense, names = as_dense("y", y), None
        else:
            dense, num_classes, names = as_classes(y, mask, num_classes)
        check_prior_columns(prior, y, names, self.multilabel)
        y, prior = dense, as_dense("prior", prior)
        with plain_arithmetic(y):
            if prior is not None:
                num_classes = count_classes(prior, num_classes)
            form: Form = "tags" if self.multilabel else "used" if prior is None else "all"
            gamma = None if self.gamma == "auto" else float(self.gamma)
            blended = gamma is None or x is not None or prior is not None
            problem = read_problem(y, edge_index, mask, edge_weight, num_classes, form, blended)
            if prior is not None:
                prior = read_prior(prior, problem.labels)
            elif blended:
                check_are_classes(problem.labels, num_classes is not None)
            blend = Blend(self.decay, self._stopping, self.progress)
            given = Given(problem, blend.reading(problem, x, prior) if blended else blend)
            return _result(given, gamma, self.balanced)

    def extra_repr(self) -> str:
        settings = f"gamma={self.gamma!r}, decay={self.decay!r}, balanced={self.balanced}"
        return settings + ", multilabel=True" * self.multilabel


def _result(given: Given, gamma: float | None, balanced: bool) -> ImbalancedResult:
    problem, weights = given.problem, None
    blend = replace(given.blend, gamma=None if balanced else gamma, balanced=balanced)
    fitted: Fixed | Tensor
    if blend.graph_alone and gamma is not None:
        potential, spread = given.potential, problem.graph.components.spread
        fitted, scores = fit_fixed(potential, blend.gamma)
        outputs = finish(problem, scores, fitted.probabilities(potential.values, spread))
        decay, convergence = float(potential.decay.min()), potential.convergence
    else:
        fitted, _, weights, decay, convergence = blend(problem)
        outputs = finish(problem, contrast(fitted), softmax(fitted))
    nodes = problem.labels.nodes
    return ImbalancedResult(
        *outputs, *convergence, blend.gamma, decay, given, blend, fitted, nodes, weights
    )
