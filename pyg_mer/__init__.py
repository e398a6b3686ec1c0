"""Graph convolution, label propagation and node embeddings for PyTorch Geometric."""

from typing import TYPE_CHECKING

from pyg_mer.embedding import EmbeddingPropagation, LowRankEmbedding
from pyg_mer.kernels import use_kernel
from pyg_mer.nn import GATConv
from pyg_mer.nn.accelerate import AccelerationReport, accelerate, acceleration_report, restore
from pyg_mer.propagation import (
    ImbalancedLabelPropagation,
    ImbalancedResult,
    KNNAffinity,
    LaplacianLabelPropagation,
    PropagationResult,
    ValuePropagation,
    ValueResult,
    knn_affinity,
)
from pyg_mer.serw import (
    MERGCN,
    PreparedGraph,
    SamplingCorrection,
    SERWConv,
    SERWTransform,
    consistency_loss,
    entropy_rate,
    serw_norm,
)

if TYPE_CHECKING:
    from pyg_mer.propagation.estimator import ImbalancedLabelClassifier as ImbalancedLabelClassifier
    from pyg_mer.propagation.folds import LabelledKFold as LabelledKFold

# The classifier and its folds are left out, so that a star import works without scikit-learn.
__all__ = [
    "MERGCN",
    "AccelerationReport",
    "EmbeddingPropagation",
    "GATConv",
    "ImbalancedLabelPropagation",
    "ImbalancedResult",
    "KNNAffinity",
    "LaplacianLabelPropagation",
    "LowRankEmbedding",
    "PreparedGraph",
    "PropagationResult",
    "SERWConv",
    "SERWTransform",
    "SamplingCorrection",
    "ValuePropagation",
    "ValueResult",
    "accelerate",
    "acceleration_report",
    "consistency_loss",
    "entropy_rate",
    "knn_affinity",
    "restore",
    "serw_norm",
    "use_kernel",
]


def __getattr__(name: str) -> type:
    if name == "LabelledKFold":
        from pyg_mer.propagation.folds import LabelledKFold

        return LabelledKFold
    if name != "ImbalancedLabelClassifier":
        raise AttributeError(f"module 'pyg_mer' has no attribute {name!r}")
    from pyg_mer.propagation.estimator import ImbalancedLabelClassifier

    return ImbalancedLabelClassifier
