"""`ImbalancedLabelPropagation` as a scikit-learn classifier."""

import warnings
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    column_or_1d,
    validate_data,
)

from pyg_mer.checks import check_choice
from pyg_mer.graph.knn import DEFAULT_K, Bandwidth, NeighborGraph, check_knn_arguments
from pyg_mer.propagation.imbalanced import ImbalancedLabelPropagation
from pyg_mer.propagation.new_points import new_point_probabilities
from pyg_mer.sparse import Features, SparseMatrix

# What an array of strings makes of the marks for unlabelled samples.
_MISSING_AS_TEXT = ("-1", "-1.0", "nan", "None")


class ImbalancedLabelClassifier(ClassifierMixin, BaseEstimator):
    """A semi-supervised classifier to use in place of scikit-learn's `LabelSpreading`.

    It runs `ImbalancedLabelPropagation` on the `knn_affinity` graph of the samples, in float64.
    Mark unlabelled samples with -1, `None` or NaN. If `y` holds just -1 and 1, those are read as
    two classes, with a warning.

    Args:
        n_neighbors: The number of neighbours in the graph.
        affinity: `"knn"`, or `"precomputed"` if `X` holds non-negative weights, dense or sparse:
            `[samples, samples]` in `fit`, and `[new samples, samples]` in `predict`.
        metric: `"euclidean"` or `"cosine"`.
        bandwidth: `"auto"`, a Gaussian bandwidth, or `None` for an unweighted graph.
        gamma: As in `ImbalancedLabelPropagation`. It is not the kernel width of `LabelSpreading`.
        decay: As in `ImbalancedLabelPropagation`.
        balanced: Whether to treat the classes as equally large.
        tol: The relative residual at which the solver stops.
        max_iter: The most solver steps. Stopping there gives a `RuntimeWarning`.
        device: The torch device to compute on.

    Attributes:
        classes_: The labels seen in `fit`.
        transduction_: The label of every sample of `fit`.
        label_distributions_: Their class probabilities, `[samples, classes]`.
        reached_: Whether any label is connected to the sample.
        gamma_: The `gamma` given or chosen, or `None` if `balanced`.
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
        gamma: float | Literal["auto"] = "auto",
        decay: float = 0.01,
        balanced: bool = False,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.metric = metric
        self.bandwidth = bandwidth
        self.gamma = gamma
        self.decay = decay
        self.balanced = balanced
        self.tol = tol
        self.max_iter = max_iter
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Propagates the labels in `y` to all samples of `X`."""
        check_choice("affinity", self.affinity, ("knn", "precomputed"))
        check_knn_arguments(self.n_neighbors, self.metric, self.bandwidth, "n_neighbors")
        model = ImbalancedLabelPropagation(
            self.gamma,
            decay=self.decay,
            balanced=self.balanced,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        samples = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        classes, ids = _encode(y)
        check_consistent_length(samples, ids)

        self._sparse = self.affinity == "precomputed" or scipy.sparse.issparse(samples)
        self._device, self._decay = torch.device(self.device), self.decay
        self._graph: NeighborGraph | None = None
        if self.affinity == "precomputed":
            if samples.shape[0] != samples.shape[1]:
                raise ValueError(
                    f"A precomputed 'X' must be square, but has shape {samples.shape}. "
                    "Use affinity='knn' for features."
                )
            matrix = self._read_affinity(samples)
            edge_index = torch.stack([matrix.pattern.row, matrix.pattern.col])
            edge_weight = matrix.values
        else:
            x = self._read_features(samples)
            self._graph = NeighborGraph(x, self.n_neighbors, self.metric, self.bandwidth)
            edge_index, edge_weight = self._graph.edge_index, self._graph.edge_weight
        labels = torch.tensor(ids, device=self._device)
        self._result = model.solve(labels, edge_index, edge_weight=edge_weight)

        self.classes_ = classes
        self.label_distributions_ = self._result.probabilities.numpy(force=True)
        self.transduction_ = classes[self.label_distributions_.argmax(1)]
        self.reached_ = self._result.reached.numpy(force=True)
        if not self.reached_.all():
            warnings.warn(
                f"No label reaches {(~self.reached_).sum()} samples, which get the overall label "
                "frequencies: see 'reached_'. Label some of them, or raise 'n_neighbors'.",
                stacklevel=2,
            )
        self.gamma_ = self._result.gamma
        self.n_iter_ = self._result.iterations
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The class probabilities of new samples, from their neighbours among those of `fit`."""
        check_is_fitted(self, "classes_")
        samples = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        if self._graph is None:
            affinity = self._read_affinity(samples)
        else:
            affinity = self._graph.affinity(self._read_features(samples))
        return new_point_probabilities(self._result, affinity, self._decay).numpy(force=True)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The classes of new samples. For the samples of `fit`, read `transduction_`."""
        columns = self.predict_proba(X).argmax(1)
        return self.classes_[columns]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the labelled samples, so that cross-validation takes partial labels."""
        predicted, labels = self.predict(X), _as_column(y)
        check_consistent_length(predicted, labels, sample_weight)
        known = ~_is_unlabelled(labels) | (-1 in self.classes_.tolist())
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return accuracy_score(labels[known].tolist(), predicted[known], sample_weight=weight)

    def _read_features(self, samples: Any) -> Features:
        if self._sparse:
            return self._read_matrix(samples)
        dense = samples.toarray() if scipy.sparse.issparse(samples) else samples
        return torch.tensor(np.ascontiguousarray(dense), device=self._device)

    def _read_affinity(self, samples: Any) -> SparseMatrix:
        check_non_negative(samples, "a precomputed 'X'")
        return self._read_matrix(samples)

    def _read_matrix(self, samples: Any) -> SparseMatrix:
        matrix = scipy.sparse.coo_array(samples)
        row, col, values = (
            torch.tensor(array, device=self._device) for array in (*matrix.coords, matrix.data)
        )
        return SparseMatrix.from_entries(row, col, values, matrix.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self.affinity == "precomputed":
            tags.input_tags.pairwise = tags.input_tags.positive_only = True
            # scikit-learn's score check passes a linear kernel, which says little about nearness.
            tags.classifier_tags.poor_score = True
        return tags


def _as_column(y: ArrayLike) -> NDArray[Any]:
    # As objects, so that NumPy does not turn a NaN in a list of strings into a class "nan".
    return column_or_1d(np.array(y, dtype=object) if isinstance(y, list | tuple) else y, warn=True)


def _is_unlabelled(labels: NDArray[Any]) -> NDArray[np.bool_]:
    def missing(label: object) -> bool:
        if isinstance(label, str | bytes):
            return label in _MISSING_AS_TEXT
        return not isinstance(label, Real | np.bool_) or label != label or label == -1

    return np.array([missing(label) for label in labels.tolist()], dtype=bool)


def _check_markers_survived(labels: NDArray[Any]) -> None:
    """An unsigned array wraps -1 around, and one of short strings cuts any marker short."""
    if labels.dtype.kind == "u":
        remains = [np.iinfo(labels.dtype).max]
    else:
        remains = np.array(["-1", "nan", "None"]).astype(labels.dtype).tolist()
    values, counts = np.unique(labels, return_counts=True)
    if (commonest := values[counts.argmax()].item()) in remains:
        warnings.warn(
            f"The commonest class in 'y' is {commonest!r}, which is what an array of "
            f"{labels.dtype} makes of a mark for unlabelled samples. If it is one, convert 'y' to "
            "dtype object before marking them.",
            stacklevel=4,
        )


def _encode(y: ArrayLike) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The classes, and each sample's place among them or -1."""
    labels = _as_column(y)
    known = ~_is_unlabelled(labels)
    if labels.dtype.kind in "Uu" and known.all():
        _check_markers_survived(labels)
    if set(labels[known].tolist()) == {1} and set(labels[~known].tolist()) == {-1}:
        warnings.warn(
            "'y' holds only -1 and 1, which are read as two classes. If -1 means unlabelled, "
            "label a sample of another class too.",
            stacklevel=3,
        )
        known[:] = True
    if not known.any():
        raise ValueError("'y' has no label. Give at least one sample a class other than -1.")
    given = labels[known]
    if given.dtype == object and not isinstance(given[0], str):
        given = np.array(given.tolist())
    check_classification_targets(given)
    ids = np.full(len(labels), -1, dtype=np.int64)
    classes, ids[known] = np.unique(given, return_inverse=True)
    return classes, ids
