"""Node features, which stay sparse if they are and become sparse if they are mostly zeros."""

from typing import TypeAlias

import torch
from torch import Tensor

from pyg_mer import inputs
from pyg_mer.inputs import Adjacency
from pyg_mer.limits import check_fits_index
from pyg_mer.sparse.backends import backend, needs_gradient, on_numba
from pyg_mer.sparse.backends.tensors import precision
from pyg_mer.sparse.cache import NO_CACHE, ContentCache
from pyg_mer.sparse.matrix import SparseMatrix
from pyg_mer.sparse.pattern import Pattern

Features: TypeAlias = Tensor | SparseMatrix

# Below this share of non-zero entries, a sparse product is the faster one.
SPARSE_DENSITY = 0.2
# A narrower row is as quickly multiplied as searched for zeros.
_FEWEST_SEARCHED_COLUMNS = 128
_SAMPLED_ROWS = 16


def read_features(x: Adjacency, *, sparsify: bool = False) -> Features:
    """Returns finite `[N, F]` features, detached, as float64 if they were and else as float32.

    Sparse features stay sparse, without repeated entries, and with `sparsify` so become dense ones
    that are mostly zeros. The result may hold the caller's own tensor: never write to it.
    """
    features: Features
    if inputs.is_matrix(x):
        row, col, values = inputs.checked_feature_entries(x)
        shape = inputs.matrix_shape(x)
        features = SparseMatrix.from_entries(row, col, _floats(values), shape).merged()
    else:
        inputs.check_dense_features(x, batched=False)
        features = _sparsified(_floats(x), NO_CACHE) if sparsify else _floats(x)
    inputs.check_finite("x", features if isinstance(features, Tensor) else features.values)
    return features


def _floats(values: Tensor) -> Tensor:
    return values.detach().to(precision(values.dtype))


def _sparsified(x: Tensor, cache: ContentCache) -> Features:
    primitives, shape = backend(x), (x.size(0), x.size(1))
    marks, count = primitives.mark_nonzeros(x)
    if not count < SPARSE_DENSITY * x.numel():
        return x
    check_fits_index(max(shape), count)
    pattern = cache.get(
        "features",
        [marks],
        shape,
        lambda marks: Pattern(shape, primitives.compress_marks(marks, count)),
    )
    return SparseMatrix(pattern, primitives.sample_entries(pattern.by_row, x))


def without_zeros(x: Features, cache: ContentCache) -> Features:
    """Dense input such as a bag of words as a sparse matrix, where that is quicker in a layer."""
    if (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or x.dim() != 2
        or x.size(1) < _FEWEST_SEARCHED_COLUMNS
        or x.dtype not in (torch.float32, torch.float64)
        or backend(x) is not on_numba
        or needs_gradient(x)
        or torch.jit.is_tracing()
    ):
        return x
    sample = x[:: x.size(0) // _SAMPLED_ROWS + 1]
    promising = on_numba.mark_nonzeros(sample)[1] < SPARSE_DENSITY * sample.numel()
    return _sparsified(x, cache) if promising else x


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
    shape = inputs.matrix_shape(x)
    if isinstance(x, Tensor) and x.layout == torch.sparse_csr and x.values().dim() == 1:
        # Its own indices identify it, which saves expanding the rows at every step.
        indices, values, layout = [x.crow_indices(), x.col_indices()], x.values(), "csr"
    else:
        (*indices, values), layout = inputs.feature_entries(x), "coo"

    def build(*_: Tensor) -> Pattern:
        row, col, _values = inputs.checked_feature_entries(x)
        return Pattern.from_entries(row, col, shape)

    pattern = cache.get("features", indices, (shape, layout), build)
    # A copy, since torch.compile cannot take a view of a sparse tensor.
    values = values.to(values.dtype if values.is_floating_point() else torch.float32, copy=True)
    return SparseMatrix(pattern, pattern.sort(values))
