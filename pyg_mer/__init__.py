"""Graph convolution, label propagation and node embeddings for PyTorch Geometric."""

from pyg_mer.embedding import *  # noqa: F403
from pyg_mer.propagation import *  # noqa: F403
from pyg_mer.serw import *  # noqa: F403
