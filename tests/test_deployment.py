"""Exported programs, always run on another graph than they were recorded with."""

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch_geometric.nn import GAT

from pyg_mer import MERGCN, GATConv, PreparedGraph, SERWConv, accelerate, serw_norm
from tests.graphs import random_graph

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)


class Call(torch.nn.Module):
    """Passes its third input, if there is one, under a name."""

    def __init__(self, module, name):
        super().__init__()
        self.module, self.name = module, name

    def forward(self, x, edge_index, per_edge=None):
        return self.module(x, edge_index, **({self.name: per_edge} if self.name else {}))


CASES = {
    "SERWConv, edge_serw": lambda: Call(
        SERWConv(4, 2, 3, False, residual=True, hops=2), "edge_serw"
    ),
    "MERGCN, edge_serw": lambda: Call(MERGCN(4, 6, 2, 5, heads=3), "edge_serw"),
    "GATConv": lambda: Call(GATConv(4, 2, heads=3), None),
    "GATConv, edge_attr": lambda: Call(GATConv(4, 2, 3, False, edge_dim=3), "edge_attr"),
    "GAT": lambda: Call(accelerate(GAT(4, 6, 2, 5, heads=3, residual=True)), None),
}
DERIVING = {
    "SERWConv": lambda: Call(SERWConv(4, 2, heads=3, variant="sym"), None),
    "SERWConv, no loops": lambda: Call(SERWConv(4, 2, heads=3, add_self_loops=False), None),
    "MERGCN, edge_weight": lambda: Call(MERGCN(4, 6, 2, 5, heads=3), "edge_weight"),
}


def inputs(model, kind, nodes, edges):
    x, (index, weight) = torch.randn(nodes, 4), random_graph(kind, nodes, edges)
    per_edge = {"edge_weight": weight.float(), "edge_attr": torch.randn(len(weight), 3)}
    if model.name == "edge_serw":
        index, per_edge["edge_serw"] = serw_norm(index, None, nodes, heads=4)
    return (x, index, per_edge[model.name]) if model.name else (x, index)


def recorded_and_other(model):
    return inputs(model, "directed", 12, 30), inputs(model, "loops", 300, 4000)


def dynamic_shapes(arguments):
    return ({0: Dim.DYNAMIC}, {1: Dim.DYNAMIC}, {0: Dim.DYNAMIC})[: len(arguments)]


@pytest.mark.parametrize("name", CASES | DERIVING)
def test_export_and_reload(name, tmp_path):
    model = (CASES | DERIVING)[name]().eval()
    recorded, other = recorded_and_other(model)
    program = torch.export.export(model, recorded, dynamic_shapes=dynamic_shapes(recorded))
    assert ("pyg_mer" in program.graph_module.code) == (name in DERIVING)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(*other), model(*other))


@pytest.mark.parametrize("name", CASES)
def test_onnx(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path = CASES[name]().eval(), tmp_path / "model.onnx"
    recorded, other = recorded_and_other(model)
    torch.onnx.export(
        model, recorded, path, dynamic_shapes=dynamic_shapes(recorded), dynamo=True, verbose=False
    )
    session = onnxruntime.InferenceSession(path)
    feed = {port.name: each.numpy() for port, each in zip(session.get_inputs(), other, strict=True)}
    assert_close(torch.from_numpy(session.run(None, feed)[0]), model(*other))


@pytest.mark.parametrize("name", CASES)
def test_tracing(name):
    model = CASES[name]().eval()
    recorded, other = recorded_and_other(model)
    assert_close(torch.jit.trace(model, recorded)(*other), model(*other))


def test_what_would_fix_the_graph_is_refused_with_the_way_out():
    pytest.importorskip("onnxscript")
    model = DERIVING["SERWConv"]().eval()
    x, index = recorded_and_other(model)[0]
    graph = PreparedGraph(index, heads=3, variant="sym")
    for function, arguments in (model, (x, index)), (lambda x: model(x, graph), (x,)):
        with pytest.raises(ValueError, match="'edge_serw' of serw_norm"):
            torch.jit.trace(function, arguments)
    with pytest.raises(torch.onnx.OnnxExporterError, match="'edge_serw' of serw_norm"):
        torch.onnx.export(model, (x, index), dynamo=True, verbose=False)
