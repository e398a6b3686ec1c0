"""A malformed sparse matrix is refused at every entry point, before anything reads through it."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

import pyg_mer

X, Y, PATH = torch.eye(3), torch.tensor([0, 1, -1]), torch.tensor([[0, 1], [1, 2]])


def compressed(layout, ptr, other, values=3, block=()):
    parts = torch.tensor(ptr), torch.tensor(other), torch.ones(values, *block)
    return torch.sparse_compressed_tensor(*parts, (3, 3), layout=layout, check_invariants=False)


def coordinates(*pairs):
    index = torch.tensor(pairs).t()
    return torch.sparse_coo_tensor(index, torch.ones(len(pairs)), (3, 3), check_invariants=False)


def of_torch_sparse(ptr, col):
    return SparseTensor(None, torch.tensor(ptr), torch.tensor(col), None, (3, 3), True, True)


def of_scipy(kind, part):
    matrix = kind(np.eye(3))
    getattr(matrix, part)[1] = 10**7
    return matrix


MATRICES = {
    "a pointer far out": lambda: compressed(torch.sparse_csr, [0, 10**7, 2, 3], [1, 2, 0]),
    "pointers that start late": lambda: compressed(torch.sparse_csr, [1, 1, 2, 3], [1, 2, 0]),
    "pointers that end early": lambda: compressed(torch.sparse_csc, [0, 1, 2, 2], [1, 2, 0]),
    "too few pointers": lambda: compressed(torch.sparse_csr, [0, 1, 3], [1, 2, 0]),
    "too few values": lambda: compressed(torch.sparse_csr, [0, 1, 2, 3], [1, 2, 0], 2),
    "too many values": lambda: compressed(torch.sparse_csc, [0, 1, 2, 3], [1, 2, 0], 4),
    "a column too large": lambda: compressed(torch.sparse_csr, [0, 1, 2, 3], [1, 3, 0]),
    "blocks": lambda: compressed(torch.sparse_bsr, [0, 10**7, 2, 3], [1, 2, 0], 3, (1, 1)),
    # Merging would take this entry for the one that follows it.
    "a pair that wraps around": lambda: coordinates((1, 0), (0, 3)),
    "a negative row": lambda: coordinates((-1, 0)),
}
if WITH_TORCH_SPARSE:
    MATRICES["torch_sparse"] = lambda: of_torch_sparse([0, 10**7, 2, 3], [1, 2, 0])

OF_TENSORS = {
    "GATConv's graph": lambda m: pyg_mer.GATConv(3, 2)(X, m),
    "GATConv's x": lambda m: pyg_mer.GATConv(3, 2)(m, PATH),
    "SERWConv's graph": lambda m: pyg_mer.SERWConv(3, 2)(X, m),
    "MERGCN's x": lambda m: pyg_mer.MERGCN(3, 8, 2)(m, PATH),
    "serw_norm": lambda m: pyg_mer.serw_norm(m, heads=2),
    "PreparedGraph": lambda m: pyg_mer.PreparedGraph(m, heads=2),
}
OF_ARRAYS = {
    "entropy_rate": lambda m: pyg_mer.entropy_rate(m, heads=2),
    "knn_affinity": pyg_mer.knn_affinity,
    "propagation's graph": lambda m: pyg_mer.ImbalancedLabelPropagation()(Y, m),
    "propagation's x": lambda m: pyg_mer.ImbalancedLabelPropagation()(Y, PATH, x=m),
    "propagation's prior": lambda m: pyg_mer.ImbalancedLabelPropagation()(Y, PATH, prior=m),
    "propagation's y": lambda m: pyg_mer.LaplacianLabelPropagation("lgc")(m, PATH),
    "LowRankEmbedding's graph": lambda m: pyg_mer.LowRankEmbedding(4).fit(X, m),
    "EmbeddingPropagation's x": lambda m: pyg_mer.EmbeddingPropagation(3, 3, 4).fit(m, PATH),
}


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("entry", OF_TENSORS | OF_ARRAYS)
def test_torchs_matrices(entry, matrix):
    with pytest.raises((ValueError, IndexError), match=r"The sparse '\w+' (is malformed|names)"):
        (OF_TENSORS | OF_ARRAYS)[entry](MATRICES[matrix]())


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        (scipy.sparse.csr_array, "indptr"),
        (scipy.sparse.csc_matrix, "indices"),
        (scipy.sparse.coo_array, "row"),
    ],
)
def test_scipys_matrices(kind, part):
    for entry in *OF_ARRAYS.values(), lambda m: pyg_mer.ImbalancedLabelClassifier().fit(m, Y):
        with pytest.raises(ValueError, match="is malformed"):
            entry(of_scipy(kind, part))


def test_a_layer_that_knows_the_structure_still_counts_the_values():
    conv, structure = pyg_mer.SERWConv(3, 2), (torch.sparse_csr, [0, 1, 2, 3], [1, 2, 0])
    conv(X, compressed(*structure))
    with pytest.raises(ValueError, match="is malformed"):
        conv(X, compressed(*structure, 2))
