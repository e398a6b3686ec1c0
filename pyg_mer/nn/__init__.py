"""PyG's layers by their own names, on kernels that need no message for each edge."""

from pyg_mer.nn.gat_conv import GATConv
from pyg_mer.nn.gatv2_conv import GATv2Conv
from pyg_mer.nn.gin_conv import GINConv, GINEConv
from pyg_mer.nn.message_sum import (
    ARMAConv,
    ChebConv,
    ClusterGCNConv,
    GatedGraphConv,
    LabelPropagation,
    MFConv,
    MixHopConv,
    PDNConv,
    SignedConv,
    SimpleConv,
    WLConvContinuous,
)
from pyg_mer.nn.normalised import APPNP, GCN2Conv, GCNConv, LGConv, SGConv, SSGConv, TAGConv
from pyg_mer.nn.rgcn_conv import RGCNConv
from pyg_mer.nn.sage_conv import GraphConv, SAGEConv
from pyg_mer.nn.transformer_conv import TransformerConv

__all__ = [
    "APPNP",
    "ARMAConv",
    "ChebConv",
    "ClusterGCNConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GatedGraphConv",
    "GraphConv",
    "LGConv",
    "LabelPropagation",
    "MFConv",
    "MixHopConv",
    "PDNConv",
    "RGCNConv",
    "SAGEConv",
    "SGConv",
    "SSGConv",
    "SignedConv",
    "SimpleConv",
    "TAGConv",
    "TransformerConv",
    "WLConvContinuous",
]
