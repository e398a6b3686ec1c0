"""Reads scikit-learn's `y`, in which some samples are marked as unlabelled."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pyg_mer.frames import is_unlabelled


def as_column(y: ArrayLike) -> NDArray[Any]:
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    # As objects, so that NumPy does not turn a NaN in a list of strings into a class "nan".
    return column_or_1d(np.array(y, dtype=object) if isinstance(y, list | tuple) else y, warn=True)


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
            stacklevel=5,
        )


def encode(y: ArrayLike) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The classes, and each sample's place among them or -1."""
    labels = as_column(y)
    known = ~is_unlabelled(labels)
    if labels.dtype.kind in "Uu" and known.all():
        _check_markers_survived(labels)
    if set(labels[known].tolist()) == {1} and set(labels[~known].tolist()) == {-1}:
        warnings.warn(
            "'y' holds only -1 and 1, which are read as two classes. If -1 means unlabelled, "
            "mark those samples with NaN or None instead.",
            stacklevel=4,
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
