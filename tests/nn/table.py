"""Every layer of `pyg_mer.nn`, with random options and random arguments to call it with."""

import copy
import random
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce

from pyg_mer import accelerate
from tests.graphs import KINDS, random_graph

NODES, WIDTH = 12, 4
EITHER = [True, False]
AGGR = {"aggr": ["add", "add", "mean", "max", "min"]}
SIZES = {"in_channels": [WIDTH, -1], "out_channels": [3, 6], "bias": EITHER}
PAIRS = SIZES | {"in_channels": [WIDTH, -1, (WIDTH, WIDTH), (-1, -1)]}
GCN = AGGR | {"add_self_loops": EITHER, "cached": EITHER}
ATTENTION = PAIRS | {"heads": [1, 3], "concat": EITHER, "edge_dim": [None, 2], "dropout": [0, 0.4]}
GAT = ATTENTION | {
    "negative_slope": [0.2, 1.5],
    "add_self_loops": EITHER,
    "fill_value": ["mean", "max", 0.5],
    "residual": EITHER,
}
NETWORK = {"nn": [lambda: pyg.MLP([WIDTH, 5, 3], norm=None)], "eps": [0, 0.3], "train_eps": EITHER}


class Row(NamedTuple):
    options: dict
    edge_data: str | None = "edge_weight"
    pairs: bool = False  # whether it takes two sets of nodes


TABLE = {
    "APPNP": Row(GCN | {"K": [1, 3], "alpha": [0.1, 1], "normalize": EITHER, "dropout": [0, 0.4]}),
    "ARMAConv": Row(SIZES | AGGR | {"num_stacks": [1, 2], "num_layers": [1, 2]}),
    "ChebConv": Row(SIZES | {"in_channels": [WIDTH], "K": [2, 3], "normalization": ["sym", "rw"]}),
    "ClusterGCNConv": Row(SIZES | AGGR | {"add_self_loops": [True]}, None),
    "GATConv": Row(GAT, "edge_attr", True),
    "GATv2Conv": Row(GAT | {"share_weights": EITHER}, "edge_attr", True),
    "GCN2Conv": Row(
        GCN
        | {"channels": [WIDTH], "alpha": [0.2], "theta": [0.5], "layer": [2]}
        | {"shared_weights": EITHER, "normalize": EITHER}
    ),
    "GCNConv": Row(SIZES | GCN | {"improved": EITHER, "normalize": [True, True, False]}),
    "GINConv": Row(NETWORK | AGGR, None, True),
    "GINEConv": Row(NETWORK | {"aggr": ["add", "mean"], "edge_dim": [None, 2]}, "edge_attr", True),
    "GatedGraphConv": Row(AGGR | {"out_channels": [WIDTH, 6], "num_layers": [2]}),
    "GraphConv": Row(PAIRS | AGGR, "edge_weight", True),
    "LGConv": Row(AGGR | {"normalize": EITHER}),
    "LabelPropagation": Row({"num_layers": [2], "alpha": [0.8]}),
    "MFConv": Row(SIZES | AGGR | {"in_channels": [WIDTH], "max_degree": [2]}, None, True),
    "MixHopConv": Row(SIZES | AGGR | {"in_channels": [WIDTH], "add_self_loops": EITHER}),
    "PDNConv": Row(
        SIZES | {"in_channels": [WIDTH], "edge_dim": [2], "hidden_channels": [3]}, "edge_attr"
    ),
    "RGCNConv": Row(
        AGGR
        | {"in_channels": [WIDTH], "out_channels": [6], "num_relations": [1, 5], "bias": EITHER}
        | {"root_weight": EITHER, "num_bases": [None, None, 2], "num_blocks": [None, 2]},
        "edge_type",
        True,
    ),
    "SAGEConv": Row(
        PAIRS | AGGR | dict.fromkeys(["normalize", "root_weight", "project"], EITHER), None, True
    ),
    "SGConv": Row(SIZES | GCN | {"K": [1, 3]}),
    "SSGConv": Row(SIZES | GCN | {"K": [1, 3], "alpha": [0.1, 1]}),
    "SignedConv": Row(SIZES | {"in_channels": [WIDTH], "first_aggr": [True]}, None, True),
    "SimpleConv": Row(AGGR | {"combine_root": [None, "sum", "cat"]}, "edge_weight", True),
    "TAGConv": Row(SIZES | AGGR | {"in_channels": [WIDTH], "K": [1, 3], "normalize": EITHER}),
    "TransformerConv": Row(ATTENTION | {"beta": EITHER, "root_weight": EITHER}, "edge_attr", True),
    "WLConvContinuous": Row({}, "edge_weight", True),
}
FORMATS = ["list", "list", "list", "EdgeIndex", "coo", "csr", *["SparseTensor"] * WITH_TORCH_SPARSE]


class Case:
    """PyG's layer, an accelerated copy that keeps torch's draws, and one call's arguments."""

    def __init__(self, name, seed, device="cpu", dtype=torch.float64, **fixed):
        pick, row = random.Random(f"{name} {seed}").choice, TABLE[name]
        self.name, self.leaves, self.like = name, [], {"dtype": dtype, "device": device}
        options = {key: pick(values) for key, values in row.options.items()}
        form = fixed.pop("form", None) or pick(FORMATS)
        two_sets = fixed.pop("two_sets", row.pairs and pick(EITHER))
        if name != "LabelPropagation" and form in ("list", "EdgeIndex") and not two_sets:
            options["flow"] = pick(["source_to_target"] * 3 + ["target_to_source"])
        options |= {key: value for key, value in fixed.items() if key in options}
        self.options, self.form = _consistent(name, options), form
        self.theirs = getattr(pyg, name)(**self.options).to(device, dtype)
        for parameter in self.theirs.parameters():
            if not torch.nn.parameter.is_lazy(parameter):
                parameter.data += 0.1 * torch.randn_like(parameter)
        self.ours = accelerate(copy.deepcopy(self.theirs), fast_dropout=False)

        targets = pick([7, 15]) if two_sets else NODES
        index = random_graph(pick(KINDS[:-1]), NODES, seed=seed)[0]
        index[1] %= targets
        index = (index if form in ("list", "EdgeIndex") else coalesce(index)).to(device)
        x = self.leaf(NODES, WIDTH)
        if options.get("aggr") in ("max", "min"):
            x.data.round_()  # Ties, and ties at 0, have rules of their own.
        self.x = (x, self.leaf(targets, WIDTH)) if two_sets else x
        data = self._edge_data(row.edge_data, index.size(1), pick(EITHER))
        self.graph = _in_form(form, index, data, (targets, NODES), self.like)
        self.named = (
            {row.edge_data: data} if form in ("list", "EdgeIndex") and data is not None else {}
        )

    def leaf(self, *shape):
        self.leaves.append(torch.randn(*shape).to(**self.like).requires_grad_())
        return self.leaves[-1]

    def _edge_data(self, kind, edges, wanted):
        if kind == "edge_type":
            return torch.randint(self.options["num_relations"], (edges,)).to(self.like["device"])
        if kind == "edge_attr":
            width = self.options["edge_dim"] or WIDTH * (self.name == "GINEConv")
            return self.leaf(edges, width) if width else None
        if kind is None or not wanted:
            return None
        self.leaf(edges).data.abs_().add_(0.1)
        return self.leaves[-1] if edges % 2 else self.leaves.pop().detach()

    def call(self, layer, x=None):
        x = self.x if x is None else x
        if self.name == "SignedConv":
            return layer(x, self.graph, self.graph)
        return layer(*[x] * (1 + (self.name == "GCN2Conv")), self.graph, **self.named)

    def results(self, layer, call=None):
        """The output and every gradient."""
        torch.manual_seed(1)
        out = (call or self.call)(layer)
        wanted = [*self.leaves, *layer.parameters()]
        wanted = [each for each in wanted if not torch.nn.parameter.is_lazy(each)]
        if not out.requires_grad:
            return out, ()
        loss = out.sin().sum()
        # A second call then shares a part of the first one's graph.
        keep = self.options.get("cached", False) or self.form == "SparseTensor"
        grads = torch.autograd.grad(loss, wanted, retain_graph=keep, materialize_grads=True)
        return out, grads


def _consistent(name, options):
    options = {key: value() if callable(value) else value for key, value in options.items()}
    if name == "GCNConv" and not options["normalize"]:
        options["add_self_loops"] = False
    if name == "GCN2Conv" and options["aggr"] in ("max", "min"):  # PyG has no gradient for them.
        options["aggr"] = "mean"
    if options.get("project"):
        options["in_channels"] = WIDTH
    if options.get("num_bases"):
        options["num_blocks"] = None
    return options


def _in_form(form, index, data, shape, like):
    if form in ("list", "EdgeIndex"):
        return index if form == "list" else EdgeIndex(index, sparse_size=shape[::-1])
    if form == "SparseTensor":
        return SparseTensor.from_edge_index(index.flip(0), data, shape)
    values = torch.rand(index.size(1)).to(**like) + 0.1 if data is None else data.detach()
    matrix = torch.sparse_coo_tensor(index.flip(0), values, shape + values.shape[1:]).coalesce()
    return matrix if form == "coo" else matrix.to_sparse_csr()
