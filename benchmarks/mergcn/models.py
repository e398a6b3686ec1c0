"""MERGCN and its baselines, each as a model and the transform that weighs its graph."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GATConv, GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.nn.models.basic_gnn import BasicGNN

from benchmarks.mergcn.settings import Settings
from pyg_mer import MERGCN, PreparedGraph, accelerate, serw_norm
from pyg_mer.serw.builder import adjacency_matrix
from pyg_mer.serw.walks import WalkGraph
from pyg_mer.sparse.dropout import Dropout, InputDropout
from pyg_mer.sparse.projection import Projection

VARIANTS = ["rw", "sym", "unnorm", "mixed"]
# The control is MERGCN with GCN weights in every head. "GAT" has PyG's layers, "fused GAT" ours.
MODELS = [*VARIANTS, "control", "GCN", "GAT", "fused GAT"]


def weigh(name: str, data: Data, settings: Settings) -> Data:
    """Adds the loops, and the weights that the named model needs as `edge_values`."""
    heads = max(settings.heads, settings.output_heads)
    if name in VARIANTS:
        index, values = serw_norm(data.edge_index, None, data.num_nodes, heads=heads, variant=name)
    elif ":" in name:  # A mixture, such as "sym:0 unnorm:3"
        index, _ = serw_norm(data.edge_index, None, data.num_nodes, heads=1)
        graph = PreparedGraph(
            index, edge_serw=torch.ones(index.size(1), 1), num_nodes=data.num_nodes
        )
        pattern = graph.matrix.pattern
        wanted = [(kind, int(t)) for kind, t in (head.split(":") for head in name.split())]
        walks = WalkGraph(adjacency_matrix(pattern, None), torch.float32)
        values = pattern.unsort(walks.heads(wanted[:heads]))
    else:
        index, values = gcn_norm(data.edge_index, None, data.num_nodes)
    if name == "control":
        values = values[:, None].repeat(1, heads)
    return Data(data.x, index, y=data.y, edge_values=values, num_nodes=data.num_nodes)


class BaselineLayer(torch.nn.Module):
    """PyG's `GATConv` or `GCNConv` with SERWConv's options: sparse input, dropouts and hops."""

    def __init__(self, name: str, widths: tuple[int, int], last: bool, settings: Settings) -> None:
        super().__init__()
        in_channels, out_channels = widths
        self.heads = 1 if name == "GCN" else settings.output_heads if last else settings.heads
        self.hops = settings.output_hops if last else settings.hops
        self.last = last
        channels = out_channels if last else out_channels // self.heads
        if name == "GAT":
            options = {"dropout": settings.dropout, "add_self_loops": False}
            self.conv = GATConv(1, channels, self.heads, bias=False, **options)
        else:
            self.conv = GCNConv(1, channels, normalize=False, bias=False)
        self.conv.lin = torch.nn.Identity()
        self.lin = Projection(in_channels, self.heads * channels)
        self.res = Projection(in_channels, out_channels) if settings.residual else None
        self.bias = torch.nn.Parameter(torch.zeros(out_channels))
        self.drop_features = Dropout(settings.feature_dropout)
        self.drop_weights = Dropout(settings.dropout)

    def forward(self, x: Any, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        projected = self.lin(x).unflatten(1, (self.heads, -1))
        hops = [self.drop_features(projected)]
        if isinstance(self.conv, GATConv):
            # As in GAT's original code, attention sees the features before they are dropped.
            scores = tuple((projected * a).sum(-1) for a in (self.conv.att_src, self.conv.att_dst))
            alpha = self.conv.edge_updater(edge_index, alpha=scores, edge_attr=None, size=None)
            for _ in range(self.hops):
                hops.append(self.conv.propagate(edge_index, x=(hops[-1],) * 2, alpha=alpha))
        else:
            edge_weight = self.drop_weights(edge_weight)
            for _ in range(self.hops):
                hops.append(self.conv(hops[-1][:, 0], edge_index, edge_weight)[:, None])
        out = hops[1] if self.hops == 1 else sum(hops[1:]) / self.hops
        out = (out.mean(1) if self.last else out.flatten(1)) + self.bias
        return out if self.res is None else out + self.res(x)


class Baseline(BasicGNN):
    supports_edge_weight = True
    supports_edge_attr = False

    def __init__(self, name: str, sizes: tuple[int, ...], settings: Settings) -> None:
        super().__init__(*sizes, act="leaky_relu", norm=settings.norm, name=name, settings=settings)
        self.dropout = Dropout(settings.dropout)
        self.input_dropout = InputDropout(settings.input_dropout, rows=settings.node_dropout)

    def init_conv(self, *widths: int, name: str, settings: Settings) -> BaselineLayer:
        return BaselineLayer(name, widths, getattr(self, "_is_conv_to_out", False), settings)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return super().forward(self.input_dropout(x), edge_index, edge_weight)


def build(name: str, in_channels: int, out_channels: int, settings: Settings) -> torch.nn.Module:
    sizes = (in_channels, settings.hidden_channels, settings.num_layers, out_channels)
    if settings.stock and name == "GCN":
        return GCN(*sizes, dropout=settings.dropout, normalize=False)
    if settings.stock:
        options = {key: getattr(settings, key) for key in ("heads", "dropout", "residual", "norm")}
        if not name.endswith("GAT"):
            return MERGCN(*sizes, output_heads=settings.output_heads, **options)
        model = GAT(*sizes, add_self_loops=False, **options)
        return model if name == "GAT" else accelerate(model)
    if name in ("GAT", "GCN"):
        return Baseline(name, sizes, settings)
    shared = ["heads", "output_heads", "hops", "output_hops", "residual", "norm"]
    shared += ["dropout", "input_dropout", "feature_dropout", "node_dropout"]
    return MERGCN(*sizes, **{option: getattr(settings, option) for option in shared})


def run(model: torch.nn.Module, data: Data) -> Tensor:
    keyword = "edge_serw" if isinstance(model, MERGCN) else "edge_weight"
    return model(data.x, data.edge_index, **{keyword: data.edge_values})
