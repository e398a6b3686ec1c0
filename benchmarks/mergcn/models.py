"""MERGCN and its baselines, each as a model and the transform that weighs its graph.

The baselines share MERGCN's options and kernels, and tests compare them with PyG's layers.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GCNConv, Linear
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.nn.inits import glorot

from benchmarks.mergcn.settings import Settings
from pyg_mer import MERGCN, PreparedGraph, SERWConv, accelerate, serw_norm
from pyg_mer.nn.dropout import dropout
from pyg_mer.nn.linear import project, residual_and_bias
from pyg_mer.serw.walks import WalkGraph, adjacency_matrix
from pyg_mer.sparse import SparseMatrix

VARIANTS = ["rw", "sym", "unnorm", "mixed"]
# The control is MERGCN with GCN's weights in every head, and GCN is the control with one head.
MODELS = [*VARIANTS, "control", "GCN", "GAT"]


def weigh(name: str, data: Data, settings: Settings) -> Data:
    """Adds the loops, and the weights that the named model needs as `edge_values`."""
    if settings.linear_head:
        return Data(data.x, data.edge_index, y=data.y)
    heads = 1 if name == "GCN" else max(settings.heads, settings.output_heads)
    if name in VARIANTS:
        index, values = serw_norm(data.edge_index, None, data.num_nodes, heads=heads, variant=name)
    elif ":" in name:  # A mixture, such as "sym:0 unnorm:3"
        index, ones = serw_norm(data.edge_index, None, data.num_nodes, heads=1)
        pattern = PreparedGraph(index, None, data.num_nodes, edge_serw=ones).matrix.pattern
        wanted = [(kind, int(t)) for kind, t in (head.split(":") for head in name.split())]
        walks = WalkGraph(adjacency_matrix(pattern, None), torch.float32)
        values = pattern.unsort(walks.heads(wanted[:heads]))
    else:
        index, values = gcn_norm(data.edge_index, None, data.num_nodes)
        values = values[:, None].repeat(1, heads)
    return Data(data.x, index, y=data.y, edge_values=values, num_nodes=data.num_nodes)


class AttentionLayer(SERWConv):
    """GAT's attention in the place of the walk weights, with the hops and dropouts around it."""

    def __init__(self, like: SERWConv) -> None:
        options = ("heads", "concat", "dropout", "residual", "feature_dropout", "hops")
        super().__init__(
            like.in_channels, like.out_channels, **{name: getattr(like, name) for name in options}
        )
        self.attention = torch.nn.Parameter(torch.empty(2, self.heads, self.out_channels))
        glorot(self.attention)

    def forward(self, x: Any, graph: PreparedGraph) -> Tensor:
        projected = project(self.lin, x, self._cache)
        # As in GAT's original code, attention sees the features before they are dropped.
        scores = torch.einsum(
            "nhc,shc->snh", projected.unflatten(1, (self.heads, -1)), self.attention
        )
        pattern = graph.matrix.pattern
        weights = SparseMatrix(pattern, pattern.pair_scores(*scores, None, None, 0.2)).softmax()
        return self._convolve(
            dropout(weights, self.dropout, self.training),
            dropout(projected, self.feature_dropout, self.training),
            residual_and_bias(self.res, x, self.bias, self._cache),
        )


class AttentionModel(MERGCN):
    def init_conv(self, *widths: int, **options: Any) -> AttentionLayer:
        return AttentionLayer(super().init_conv(*widths, **options))


class GCNConvWithSkip(torch.nn.Module):
    """PyG's `GCNConv` has no `residual`. This is the one of `GATConv` and `SERWConv`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)
        self.res = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        return self.conv(x, edge_index, edge_weight) + self.res(x)


class GCNWithSkips(GCN):
    def init_conv(self, *widths: int, residual: bool) -> torch.nn.Module:
        return (GCNConvWithSkip if residual else GCNConv)(*widths)


def _with_linear_head(name: str, sizes: tuple[int, ...], settings: Settings) -> torch.nn.Module:
    """Each layer is followed by a norm, ReLU and dropout. No edge weight is dropped."""
    options = {key: getattr(settings, key) for key in ("dropout", "residual", "norm")}
    options |= {"act": "relu", "jk": "last"}
    if settings.norm == "layer_norm":
        options["norm_kwargs"] = {"mode": "node"}  # PyG's default takes all nodes together.
    if name == "MERGCN":
        return MERGCN(*sizes, settings.heads, variant=settings.variant, edge_dropout=0, **options)
    if name == "GCN":
        return accelerate(GCNWithSkips(*sizes, **options))
    model = GAT(*sizes, heads=settings.heads, **options)
    for conv in model.convs:
        conv.dropout = 0.0
    return accelerate(model)


def build(name: str, in_channels: int, out_channels: int, settings: Settings) -> torch.nn.Module:
    sizes = (in_channels, settings.hidden_channels, settings.num_layers, out_channels)
    if settings.linear_head:
        return _with_linear_head(name, sizes, settings)
    options = {key: getattr(settings, key) for key in ("heads", "dropout", "residual", "norm")}
    if name == "GAT" and settings.stock:
        return accelerate(GAT(*sizes, add_self_loops=False, **options))
    more = ["output_heads", "hops", "output_hops", "input_dropout", "feature_dropout"]
    options |= {key: getattr(settings, key) for key in [*more, "node_dropout"]}
    if name == "GCN":
        options |= {"heads": 1, "output_heads": 1}
    return (AttentionModel if name == "GAT" else MERGCN)(*sizes, **options)


def run(model: torch.nn.Module, data: Data) -> Tensor:
    weights = {"edge_serw": data.get("edge_values")} if isinstance(model, MERGCN) else {}
    return model(data.x, data.edge_index, **weights)
