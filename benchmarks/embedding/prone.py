"""The ProNE baseline (Zhang et al., 2019), on SciPy and scikit-learn as its authors run it."""

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from scipy.special import iv
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_scipy_sparse_matrix

# The authors' defaults: terms of the expansion, and the centre and sharpness of the band-pass.
TERMS, MU, THETA = 10, 0.2, 0.5


def factorised(adjacency: scipy.sparse.csr_matrix, width: int) -> np.ndarray:
    """The SVD of each edge's log probability less that of drawing its end as a negative."""
    walk = normalize(adjacency, "l1")
    noise = np.asarray(walk.sum(0)).ravel() ** 0.75
    walk.data = np.log(walk.data * noise.sum() / noise[walk.indices])
    u, s, _ = randomized_svd(walk, width, n_iter=5, random_state=0)
    return normalize(u * np.sqrt(s))


def band_passed(looped: scipy.sparse.csr_matrix, signal: np.ndarray) -> np.ndarray:
    """A Gaussian of the Laplacian, expanded in Chebyshev polynomials."""
    identity = scipy.sparse.identity(len(signal), signal.dtype)
    shifted = ((1 - MU) * identity - normalize(looped, "l1")).tocsr()
    weights = [float(2 * (-1) ** k * iv(k, THETA)) for k in range(TERMS)]

    def argument(block: np.ndarray) -> np.ndarray:
        return shifted @ (shifted @ block) / 2 - block

    before, term = signal, argument(signal)
    total = weights[0] / 2 * before + weights[1] * term
    for weight in weights[2:]:
        before, term = term, 2 * argument(term) - before
        total += weight * term
    return looped @ (signal - total)


def embed(data: Data, width: int) -> Tensor:
    """In float32, which makes it faster than the float64 of the original."""
    links = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes).tocsr()
    links.setdiag(0)
    adjacency = (links + links.T > 0).astype(np.float32)
    looped = adjacency + scipy.sparse.identity(data.num_nodes, np.float32)
    filtered = band_passed(looped, factorised(adjacency, width))
    u, s, _ = scipy.linalg.svd(filtered, full_matrices=False, check_finite=False)
    return torch.from_numpy(normalize(u * np.sqrt(s))).to(data.edge_index.device)
