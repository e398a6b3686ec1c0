"""Graph convolution with weights from sub-maximal entropy-rate random walks."""

from pyg_mer.serw.consistency import consistency_loss
from pyg_mer.serw.conv import SERWConv
from pyg_mer.serw.model import MERGCN
from pyg_mer.serw.norm import entropy_rate, serw_norm
from pyg_mer.serw.prepared import PreparedGraph
from pyg_mer.serw.sampling import SamplingCorrection
from pyg_mer.serw.transform import SERWTransform

__all__ = [
    "MERGCN",
    "PreparedGraph",
    "SERWConv",
    "SERWTransform",
    "SamplingCorrection",
    "consistency_loss",
    "entropy_rate",
    "serw_norm",
]
