"""Semi-supervised classification by propagating labels."""

from pyg_mer.graph.knn import knn_affinity
from pyg_mer.propagation.imbalanced import ImbalancedLabelPropagation, ImbalancedResult
from pyg_mer.propagation.laplacian import LaplacianLabelPropagation
from pyg_mer.propagation.result import PropagationResult
from pyg_mer.propagation.transform import KNNAffinity

__all__ = [
    "ImbalancedLabelPropagation",
    "ImbalancedResult",
    "KNNAffinity",
    "LaplacianLabelPropagation",
    "PropagationResult",
    "knn_affinity",
]
