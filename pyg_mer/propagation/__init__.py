"""Semi-supervised classification by propagating labels."""

from pyg_mer.graph.knn import knn_affinity
from pyg_mer.graph.transform import KNNAffinity
from pyg_mer.propagation.imbalanced import ImbalancedLabelPropagation, ImbalancedResult
from pyg_mer.propagation.laplacian import LaplacianLabelPropagation
from pyg_mer.propagation.result import PropagationResult
from pyg_mer.propagation.values import ValuePropagation, ValueResult

__all__ = [
    "ImbalancedLabelPropagation",
    "ImbalancedResult",
    "KNNAffinity",
    "LaplacianLabelPropagation",
    "PropagationResult",
    "ValuePropagation",
    "ValueResult",
    "knn_affinity",
]
