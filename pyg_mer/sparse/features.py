"""Node features, which stay sparse if they are and become sparse if they are mostly zeros."""

from typing import TypeAlias

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.compat import is_plain, is_watched, needs_gradient
from pyg_mer.frames import infinity_message
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import precision
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse.cache import ContentCache
from pyg_mer.sparse.matrix import SparseMatrix
from pyg_mer.sparse.nonzeros import compress_marks, mark_nonzeros, sample_entries
from pyg_mer.sparse.pattern import Pattern
from pyg_mer.stored_matrix import StoredMatrix

Features: TypeAlias = Tensor | SparseMatrix

# Below this share of non-zero entries, a sparse product is the faster one.
SPARSE_DENSITY = 0.2
# A narrower row is as quickly multiplied as searched for zeros.
FEWEST_SEARCHED_COLUMNS = 128
_SAMPLED_ROWS = 16


def read_features(x: Adjacency, *, sparsify: bool = False, gaps: bool = False) -> Features:
    """Returns finite `[N, F]` features, detached, as float64 if they were and else as float32.

    Sparse features stay sparse, without repeated entries, and with `sparsify` so become dense ones
    that are mostly zeros. The result may hold the caller's own tensor: never write to it.
    With `gaps`, they may also hold NaN.
    """
    features: Features
    if inputs.is_matrix(x):
        stored = StoredMatrix.read(x, "x")
        values = _floats(_feature_values(stored))
        features = SparseMatrix.from_entries(*stored.entries(), values, stored.shape).merged()
    else:
        inputs.check_dense_features(x, batched=False)
        features = sparsified(_floats(x)) if sparsify else _floats(x)
    values = features if isinstance(features, Tensor) else features.values
    if not gaps:
        inputs.check_finite("x", values)
    elif not inputs.is_finite(values) and len(found := values.isinf().nonzero()):
        column = found[0, 1] if isinstance(features, Tensor) else features.pattern.col[found[0, 0]]
        raise ValueError(infinity_message(int(column)))
    return features


def _floats(values: Tensor) -> Tensor:
    return values.detach().to(precision(values.dtype))


def _feature_values(stored: StoredMatrix) -> Tensor:
    if stored.values is None:
        return torch.ones_like(stored.indices[1], dtype=torch.float32)
    if stored.values.dim() != 1:
        raise ValueError(
            f"A sparse 'x' must hold one number an entry, but holds {list(stored.values.shape[1:])}"
            ". Convert it with to_dense().flatten(1).to_sparse_csr()."
        )
    return stored.values


def sparsified(
    x: Features, density: float = SPARSE_DENSITY, cache: ContentCache | None = None
) -> Features:
    """`x` as a sparse matrix, if less than this share of its elements is not zero."""
    if isinstance(x, SparseMatrix):
        return x
    (marks, count), shape = mark_nonzeros(x), (x.size(0), x.size(1))
    if count >= density * max(x.numel(), 1):
        return x
    check_fits_index(max(shape), count)

    def build(marks: Tensor) -> Pattern:
        return Pattern(shape, compress_marks(marks, count))

    pattern = build(marks) if cache is None else cache.get("non-zeros", [marks], shape, build)
    return SparseMatrix(pattern, sample_entries(pattern.by_row, x))


def without_zeros(x: Features, cache: ContentCache) -> Features:
    """Dense input such as a bag of words as a sparse matrix, where that is quicker in a layer."""
    if (
        not isinstance(x, Tensor)
        or is_watched()
        or x.dim() != 2
        or x.size(1) < FEWEST_SEARCHED_COLUMNS
        or x.dtype not in (torch.float32, torch.float64)
        or not (x.is_cpu and is_plain(x))
        or needs_gradient(x)
    ):
        return x
    sample = x[:: x.size(0) // _SAMPLED_ROWS + 1]
    promising = mark_nonzeros(sample)[1] < SPARSE_DENSITY * sample.numel()
    return sparsified(x, cache=cache) if promising else x


def as_features(x: Adjacency | SparseMatrix, cache: ContentCache) -> Features:
    """A layer's input: dense features as they are, sparse ones on a pattern that is sorted once."""
    if isinstance(x, SparseMatrix):
        return x
    if inputs.is_matrix(x):
        return _as_matrix(x, cache)
    inputs.check_dense_features(x, batched=True)
    return x


@torch.compiler.disable(reason="torch.compile does not trace sparse tensors.")
def _as_matrix(x: Adjacency, cache: ContentCache) -> SparseMatrix:
    stored = StoredMatrix.read(x, "x")
    values = _feature_values(stored)
    pattern = cache.get(
        "features",
        stored.indices,
        (stored.shape, stored.layout),
        lambda *_: Pattern.from_entries(*stored.entries(), stored.shape),
    )
    # A copy, since torch.compile cannot take a view of a sparse tensor.
    values = values.to(values.dtype if values.is_floating_point() else torch.float32, copy=True)
    return SparseMatrix(pattern, pattern.sort(values))
