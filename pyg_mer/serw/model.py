"""The MER-GCN model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.sampler.base import SubgraphType

from pyg_mer.checks import as_count, check_probability
from pyg_mer.compat import is_building_output_layer
from pyg_mer.inputs import Adjacency
from pyg_mer.kernels import use_kernel
from pyg_mer.limits import MAX_STEPS, check_fits_memory, read_layer_sizes
from pyg_mer.nn.dropout import Dropout, InputDropout
from pyg_mer.progress import progress_bar as make_progress_bar
from pyg_mer.serw.arguments import NodeSets
from pyg_mer.serw.conv import SERWConv
from pyg_mer.serw.options import Walks
from pyg_mer.serw.prepared import PreparedGraph, prepare
from pyg_mer.serw.stale import check_sampled_graph
from pyg_mer.sparse import Features
from pyg_mer.sparse.cache import LayerCache


class _Preparation(torch.nn.Module):
    """Prepares the graph for all layers. As a module it stays whole when `to_hetero` traces."""

    def __init__(self, walks: Walks, kernel: str) -> None:
        super().__init__()
        self.walks, self.kernel = walks, kernel
        self._cache = LayerCache()

    def forward(
        self,
        x: Features | tuple[Features, Features],
        edge_index: Adjacency | PreparedGraph,
        edge_weight: Tensor | None,
        edge_attr: None,
        edge_serw: Tensor | None,
    ) -> PreparedGraph:
        if edge_attr is not None:
            raise TypeError(
                "MERGCN takes no 'edge_attr'. Pass SERWTransform's weights by name, as "
                "edge_serw=..., or use pyg_mer.GATConv for edge features."
            )
        source, target = x if isinstance(x, tuple) else (x, x)
        if self.walks.flow != "source_to_target":
            source, target = target, source
        nodes = NodeSets((target.shape[-2], source.shape[-2]), target is not source)
        with use_kernel(self.kernel):
            return prepare(
                source, nodes, edge_index, edge_weight, edge_serw, self.walks, self._cache
            )


class MERGCN(BasicGNN):
    """A stack of `SERWConv` layers (Deng 2021, chapter 4), used like PyG's `GAT`.

    Hidden heads are concatenated and output heads are averaged. The output is logits.

    Args:
        in_channels: The input width, or -1 to take it from the first input. A pair gives the
            widths of sources and targets, for `to_hetero`.
        hidden_channels: The total width of a hidden layer, a multiple of `heads`.
        num_layers: The number of layers.
        out_channels: The output width. If None, the last layer is a hidden one.
        heads: The heads of each hidden layer.
        output_heads: The heads of the output layer.
        dropout: The probability of dropping a feature between layers.
        edge_dropout: The probability of dropping an edge's weight in a head. By default it is
            `dropout`, as for the attention of PyG's `GAT`.
        input_dropout: The probability of dropping an input feature. It touches only the
            non-zeros of a sparse `x`.
        node_dropout: The probability of dropping all the input features of a node.
        output_hops: The `hops` of the output layer, where they are cheapest. By default as in
            the other layers.
        act: The activation between layers.
        **kwargs: `norm`, `norm_kwargs`, `jk`, `act_first` and `act_kwargs` as in PyG's `GAT`, and
            the arguments of `SERWConv`, such as `variant`, `residual` (skip connections),
            `feature_dropout` and `hops`.

    Example:
        >>> model = MERGCN(16, 64, num_layers=2, out_channels=7, dropout=0.6)
        >>> model(torch.randn(3, 16), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])).shape
        torch.Size([3, 7])
    """

    supports_edge_weight = False
    supports_edge_attr = False

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        heads: int = 8,
        output_heads: int = 1,
        *,
        dropout: float = 0.0,
        edge_dropout: float | None = None,
        input_dropout: float = 0.0,
        node_dropout: float = 0.0,
        output_hops: int | None = None,
        act: str | Callable[[Tensor], Tensor] | None = "leaky_relu",
        **kwargs: Any,
    ) -> None:
        in_channels = read_layer_sizes(in_channels, 1, 1)[0]
        out_channels = None if out_channels is None else as_count("out_channels", out_channels)
        hidden_channels = as_count("hidden_channels", hidden_channels)
        num_layers = as_count("num_layers", num_layers, maximum=MAX_STEPS)
        heads = as_count("heads", heads)
        output_heads = as_count("output_heads", output_heads)
        check_probability("dropout", dropout)
        edge_dropout = dropout if edge_dropout is None else edge_dropout
        check_probability("edge_dropout", edge_dropout)
        check_probability("input_dropout", input_dropout)
        check_probability("node_dropout", node_dropout)
        check_fits_memory(
            4 * hidden_channels * (1 + hidden_channels * max(num_layers - 2, 0)),
            None,
            f"'hidden_channels' is {hidden_channels} and 'num_layers' is {num_layers}",
            "Use a smaller model.",
        )
        if (out_channels is None or kwargs.get("jk")) and (output_heads > 1 or output_hops):
            raise ValueError(
                "With 'jk', or without 'out_channels', every layer is a hidden one. Leave out "
                "'output_heads' and 'output_hops', and use 'heads' and 'hops'."
            )
        kwargs.update(output_hops=output_hops, heads=heads, output_heads=output_heads)
        kwargs.update(edge_dropout=edge_dropout)
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, dropout, act, **kwargs
        )
        first, lengths = self.convs[0], range(max(conv.heads for conv in self.convs))
        self.dropout = Dropout(dropout, first.kernel)
        self.input_dropout = InputDropout(input_dropout, node_dropout, first.kernel)
        walks = Walks(lengths, first.variant, first.self_loops, first.flow)
        self._prepare = _Preparation(walks, first.kernel)

    def init_conv(self, in_channels: int, out_channels: int, **kwargs: Any) -> SERWConv:
        heads, output_heads, output_hops = map(kwargs.pop, ("heads", "output_heads", "output_hops"))
        kwargs["dropout"] = kwargs.pop("edge_dropout")
        if is_building_output_layer(self):
            kwargs.update(
                {"concat": False} | ({} if output_hops is None else {"hops": output_hops})
            )
            return SERWConv(in_channels, out_channels, output_heads, **kwargs)
        if kwargs.get("concat", True):
            if out_channels % heads:
                raise ValueError(
                    f"'hidden_channels' is {out_channels}, which {heads} heads cannot share. "
                    "Make it a multiple of 'heads'."
                )
            out_channels //= heads
        return SERWConv(in_channels, out_channels, heads, **kwargs)

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency | PreparedGraph,
        edge_weight: Tensor | None = None,
        edge_attr: None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        edge_serw: Tensor | None = None,
    ) -> Tensor:
        """Runs the model. `x`, the graph and its weights are as in `SERWConv`.

        Args:
            edge_attr: Must be None. It holds the place that PyG's `GAT` gives edge features.
            batch: Each node's graph, for normalisation layers that work graph by graph.
            batch_size: The number of graphs.
        """
        x = self.input_dropout(x)
        graph = self._prepare(x, edge_index, edge_weight, edge_attr, edge_serw)
        return super().forward(x, graph, batch=batch, batch_size=batch_size)

    @torch.no_grad()
    def inference(
        self,
        loader: NeighborLoader,
        device: torch.device | str | None = None,
        embedding_device: torch.device | str = "cpu",
        progress_bar: bool = False,
    ) -> Tensor:
        """Computes the full-batch output exactly, one layer and one batch of nodes at a time.

        Args:
            loader: A `NeighborLoader` over all nodes of a graph that has `edge_serw`, with
                `num_neighbors=[-1]`, or one -1 for each hop of the layer that has most.
            device: Where the layers run; by default where the model is.
            embedding_device: Where each layer's output for all nodes is kept.
            progress_bar: Show progress.
        """
        self._check_inference(loader)
        device = device or self.convs[0].lin.weight.device
        x, layers = loader.data.x, []
        for layer, conv in enumerate(self.convs):
            parts, nodes = [], []
            for batch in make_progress_bar(
                f"Layer {layer + 1}", bool(progress_bar), " batches", loader
            ):
                inputs = x.index_select(0, batch.n_id.to(x.device)).to(device)
                out = conv(
                    inputs, batch.edge_index.to(device), edge_serw=batch.edge_serw.to(device)
                )
                parts.append(out[: batch.batch_size].to(embedding_device, copy=True))
                nodes.append(batch.n_id[: batch.batch_size])
            x = torch.cat(parts)[torch.cat(nodes).argsort()]
            if layer < self.num_layers - 1 or self.jk_mode is not None:
                # A normalisation may take statistics over all nodes, so it sees them at once.
                x = self._activate(layer, x.to(device)).to(embedding_device)
            if hasattr(self, "jk"):
                layers.append(x)
        if hasattr(self, "jk"):
            x = self.jk([part.to(device) for part in layers])
        return self.lin(x.to(device)).to(embedding_device) if hasattr(self, "lin") else x

    def _activate(self, layer: int, x: Tensor) -> Tensor:
        act = self.act or torch.nn.Identity()
        return self.norms[layer](act(x)) if self.act_first else act(self.norms[layer](x))

    def _check_inference(self, loader: NeighborLoader) -> None:
        if self.training:
            raise ValueError("The model is in training mode. Call eval() before inference().")
        if "edge_serw" not in loader.data:
            raise ValueError(
                "The loader's graph has no 'edge_serw'. Apply SERWTransform to the full graph."
            )
        if self.convs[0].flow != "source_to_target":
            raise ValueError(
                "NeighborLoader gathers the sources of a node's edges, so inference needs the "
                "default 'flow'. Flip 'edge_index', and load the state into a model with that flow."
            )
        fan_out = [-1] * max(conv.hops for conv in self.convs)
        if (
            loader.node_sampler.num_neighbors.values != fan_out
            or len(loader.dataset) != loader.data.num_nodes
            or loader.drop_last
            or loader.node_sampler.subgraph_type == SubgraphType.bidirectional
        ):
            raise ValueError(
                "Exact inference needs every neighbour of every node. Create the loader with "
                f"num_neighbors={fan_out}, and no 'input_nodes', 'drop_last' or 'subgraph_type'."
            )
        check_sampled_graph(loader.data, "edge_serw")
