"""`ImbalancedLabelPropagation` as a scikit-learn classifier."""

import copy
import warnings
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    validate_data,
)

from pyg_mer.checks import check_choice
from pyg_mer.frames import is_unlabelled
from pyg_mer.graph.knn import DEFAULT_K, Bandwidth, NeighborGraph, read_knn_arguments
from pyg_mer.graph.known_distances import check_zeros_are_distances, without_rounding
from pyg_mer.graph.neighbors import METRICS
from pyg_mer.inputs import as_tensor
from pyg_mer.propagation.imbalanced import ImbalancedLabelPropagation
from pyg_mer.propagation.new_points import NewPoints
from pyg_mer.propagation.targets import as_column, encode
from pyg_mer.sparse import Features, SparseMatrix, read_features
from pyg_mer.stored_matrix import checked_copy


class _NotConverged(ConvergenceWarning, RuntimeWarning):
    """Caught by filters for scikit-learn's warning, and by those for the propagation modules'."""


class ImbalancedLabelClassifier(ClassifierMixin, BaseEstimator):
    """A semi-supervised classifier to use in place of scikit-learn's `LabelSpreading`.

    It runs `ImbalancedLabelPropagation` on the `knn_affinity` graph of the samples, in float64.
    Mark unlabelled samples with -1, -100, `None`, NaN or an empty string. If `y` holds just -1 and
    1, those are read as two classes, with a warning. A `fit` that fails changes nothing.

    Args:
        n_neighbors: The number of neighbours in the graph.
        affinity: `"knn"`, or `"precomputed"` if `X` holds non-negative weights, dense or sparse:
            `[samples, samples]` in `fit`, and `[new samples, samples]` in `predict`.
        metric: `"euclidean"`, `"cosine"`, or `"precomputed"` if `X` holds distances, in the shapes
            above. A sparse `X` need hold only those to near samples, as scikit-learn's
            `KNeighborsTransformer` and scanpy give them. The nearest `n_neighbors` are used.
            Samples at distance 0, up to rounding, count as one.
        bandwidth: `"auto"`, a Gaussian bandwidth, or `None` for an unweighted graph.
        approximate: As in `knn_affinity`.
        gamma: As in `ImbalancedLabelPropagation`. It is not the kernel width of `LabelSpreading`.
        decay: As in `ImbalancedLabelPropagation`.
        balanced: Whether to treat the classes as equally large.
        tol: The relative residual at which the solver stops.
        max_iter: The most solver steps. Stopping there gives a `ConvergenceWarning`.
        device: The torch device to compute on.
        progress: Whether to show a progress bar. By default it appears after two seconds.

    Attributes:
        classes_: The labels seen in `fit`.
        transduction_: The label of every sample of `fit`.
        label_distributions_: Their class probabilities, `[samples, classes]`.
        reached_: Whether any label is connected to the sample.
        gamma_: The `gamma` given, or `None` if it is automatic or `balanced` is set.
        ranking_: `ImbalancedResult.ranking` for the samples of `fit`, `[samples, classes]`.
        n_iter_: The number of solver steps.

    Example:
        >>> X = [[0.0], [0.1], [0.3], [5.0], [5.1], [5.3]]
        >>> model = ImbalancedLabelClassifier(n_neighbors=2).fit(X, ["a", -1, -1, -1, -1, "b"])
        >>> model.transduction_.tolist(), model.predict([[4.0]]).tolist()
        (['a', 'a', 'a', 'b', 'b', 'b'], ['b'])
    """

    def __init__(
        self,
        n_neighbors: int = DEFAULT_K,
        *,
        affinity: str = "knn",
        metric: str = "euclidean",
        bandwidth: Bandwidth = "auto",
        approximate: bool = False,
        gamma: float | Literal["auto"] = "auto",
        decay: float | Literal["auto"] = "auto",
        balanced: bool = False,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        device: str = "cpu",
        progress: bool | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.metric = metric
        self.bandwidth = bandwidth
        self.approximate = approximate
        self.gamma = gamma
        self.decay = decay
        self.balanced = balanced
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.progress = progress

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Propagates the labels in `y` to all samples of `X`."""
        fitted = copy.copy(self)
        fitted._fit(X, y)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        check_choice("affinity", self.affinity, ("knn", "precomputed"))
        check_choice("metric", self.metric, (*METRICS, "precomputed"))
        k = read_knn_arguments(self.n_neighbors, self.bandwidth, self.approximate, "n_neighbors")
        shared = "gamma", "decay", "balanced", "tol", "max_iter", "progress"
        model = ImbalancedLabelPropagation(**{name: getattr(self, name) for name in shared})
        model.convergence_warning = _NotConverged
        samples = self._validated(X, reset=True)
        classes, ids = encode(y)
        check_consistent_length(samples, ids)
        if self._is_pairwise() and samples.shape[0] != samples.shape[1]:
            raise ValueError(
                f"A precomputed 'X' must be square, but has shape {samples.shape}. For features, "
                "use affinity='knn' and a metric other than 'precomputed'."
            )

        self._device, self._pairwise = torch.device(self.device), self._is_pairwise()
        of_distances = self.affinity == "knn" and self.metric == "precomputed"
        self._kept_distances = (k + 1) * of_distances
        self._repeated = np.zeros(samples.shape[0], dtype=bool)
        if of_distances:
            samples = without_rounding(samples)
            if not scipy.sparse.issparse(samples):
                check_zeros_are_distances(samples)
                self._repeated = np.tril(samples == 0, -1).any(1)
        self._sparse = self._pairwise or scipy.sparse.issparse(samples)
        self._graph: NeighborGraph | None = None
        x = self._read(samples)
        if self.affinity == "precomputed":
            assert isinstance(x, SparseMatrix)
            edge_index, edge_weight = torch.stack([x.pattern.row, x.pattern.col]), x.values
        else:
            settings = k, self.metric, self.bandwidth, self.approximate
            self._graph = NeighborGraph(x, *settings, k_name="n_neighbors")
            edge_index, edge_weight = self._graph.edge_index, self._graph.edge_weight
        labels = torch.tensor(ids, device=self._device)
        self._result = model.solve(labels, edge_index, edge_weight=edge_weight)

        self.classes_ = classes
        self.label_distributions_ = self._result._probabilities.numpy(force=True)
        self.transduction_ = classes[self.label_distributions_.argmax(1)]
        self.ranking_ = self._result.ranking.numpy(force=True)
        self.reached_ = self._result.reached.numpy(force=True)
        self.gamma_ = self._result.gamma
        self.n_iter_ = self._result.iterations
        if len(classes) == 1:
            warnings.warn(
                "All labels are of one class, so every sample is given it. To find the samples "
                "most like them, use 'ranking_' or decision_function.",
                stacklevel=3,
            )
        elif not self.reached_.all():
            steps = ["raise 'n_neighbors'"] * (self.affinity == "knn")
            link = " and ".join(steps + ["store more neighbours in 'X'"] * self._pairwise)
            warnings.warn(
                f"No label reaches {(~self.reached_).sum()} samples, which get the overall label "
                f"frequencies: see 'reached_'. Label some of them, or {link}.",
                stacklevel=3,
            )

    @property
    def estimated_accuracy_(self) -> float | None:
        """The accuracy over four folds, computed when first read. `None` for a fixed `gamma`."""
        check_is_fitted(self, "classes_")
        return self._result.estimated_accuracy

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The class probabilities of new samples, from their neighbours among those of `fit`."""
        return self._new_points(X).probabilities().numpy(force=True)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Scores by which to rank new samples.

        They are log-probabilities, `[samples, classes]`. For two classes they are the log-odds of
        the second, and for one class the `ranking_` of the new samples, each `[samples]`.
        """
        points = self._new_points(X)
        if len(self.classes_) == 1:
            return points.ranking()[:, 0].numpy(force=True)
        logs = points.probabilities().clamp_(min=1e-300).log_().numpy(force=True)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The classes of new samples. For the samples of `fit`, read `transduction_`."""
        columns = self.predict_proba(X).argmax(1)
        return self.classes_[columns]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the labelled samples, so that cross-validation takes partial labels."""
        predicted, labels = self.predict(X), as_column(y)
        check_consistent_length(predicted, labels, sample_weight)
        known = ~is_unlabelled(labels) | (-1 in self.classes_.tolist())
        if not known.any():
            raise ValueError("'y' has no label to score. Cross-validate with cv=LabelledKFold().")
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return accuracy_score(labels[known].tolist(), predicted[known], sample_weight=weight)

    def _is_pairwise(self) -> bool:
        return "precomputed" in (self.affinity, self.metric)

    def _new_points(self, X: ArrayLike) -> NewPoints:
        check_is_fitted(self, "classes_")
        x = self._read(self._validated(X, reset=False))
        affinity = x if self._graph is None else self._graph.affinity(x)
        assert isinstance(affinity, SparseMatrix)
        return NewPoints(self._result, affinity)

    def _validated(self, X: ArrayLike, reset: bool) -> Any:
        X = checked_copy("X", X) if scipy.sparse.issparse(X) else X
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=reset)

    def _read(self, samples: Any) -> Features:
        """Samples in the form of those of `fit`."""
        given_sparse = scipy.sparse.issparse(samples)
        if not self._sparse:
            return as_tensor("X", samples.toarray() if given_sparse else samples).to(self._device)
        if self._pairwise:
            check_non_negative(samples, "a precomputed 'X'")
        if self._kept_distances and not given_sparse:  # Its zeros are distances too.
            distinct = np.flatnonzero(~self._repeated)
            order = np.argsort(samples[:, distinct], axis=1, kind="stable")
            nearest = distinct[order[:, : self._kept_distances]]
            rows = np.arange(len(samples)).repeat(nearest.shape[1]), nearest.ravel()
            samples = scipy.sparse.coo_array((samples[rows], rows), samples.shape)
        return read_features(as_tensor("X", scipy.sparse.csr_array(samples)).to(self._device))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self._is_pairwise():
            tags.input_tags.pairwise = tags.input_tags.positive_only = True
            # scikit-learn's score check passes a linear kernel, which says little about nearness.
            tags.classifier_tags.poor_score = True
        return tags
