"""Cross-validation with partial labels."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_consistent_length

from pyg_mer.checks import as_count
from pyg_mer.propagation.targets import encode


class LabelledKFold(BaseCrossValidator):
    """Stratified folds that test only labelled samples, and always train on the unlabelled ones.

    As the `cv` of `GridSearchCV` or `cross_val_score` it lets every scorer work on partial labels,
    and keeps the graph nearly whole. The only label of a class is never tested.

    Args:
        n_splits: The number of folds. Each class's labels are dealt out to them in turn.

    Example:
        >>> folds = LabelledKFold(2).split(range(6), ["a", "a", None, None, "b", "b"])
        >>> [test.tolist() for train, test in folds]
        [[0, 4], [1, 5]]
    """

    def __init__(self, n_splits: int = 5) -> None:
        n_splits = as_count("n_splits", n_splits, minimum=2)
        self.n_splits = n_splits

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: ArrayLike, y: ArrayLike, groups: object = None
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Yields the indices of each fold's training and test samples. `groups` is ignored."""
        ids = encode(y)[1]
        check_consistent_length(X, ids)
        order = np.argsort(ids, kind="stable")
        order = order[(ids[order] >= 0) & (np.bincount(ids + 1)[ids[order] + 1] > 1)]
        if len(order) < self.n_splits:
            raise ValueError(
                f"'n_splits' is {self.n_splits}, but only {len(order)} labels share their class "
                f"with another. {'Lower it, or label' if len(order) else 'Label'} more samples."
            )
        for fold in range(self.n_splits):
            test = np.sort(order[fold :: self.n_splits])
            yield np.setdiff1d(np.arange(len(ids)), test), test
