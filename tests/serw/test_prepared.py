import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

from pyg_mer import MERGCN, PreparedGraph, SERWConv, serw_norm
from tests.graphs import FORMATS, as_stored, in_format, random_graph


@pytest.mark.parametrize("name", FORMATS)
def test_it_equals_the_plain_graph_and_owns_its_copies(name, device):
    index, weight = as_stored(name, *random_graph("duplicated", device=device))
    conv, x = SERWConv(4, 2, heads=3).to(device), torch.randn(12, 4, device=device)
    expected = conv(x, index, weight)
    looped, edge_serw = serw_norm(index, weight, heads=4)
    derived = PreparedGraph(*in_format(name, index, weight, 12), heads=4)
    graph, beside = in_format(name, looped, edge_serw, 12)
    given = PreparedGraph(graph, edge_serw=beside)
    for tensor in (index, weight, looped, edge_serw):
        tensor.zero_()
    for graph in (derived, given, copy.deepcopy(derived).to("cpu").to(device)):
        assert_close(conv(x, graph), expected)


def test_a_later_training_step_reads_no_value_on_the_host():
    called = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if "output_size" not in (kwargs or {}):  # With it, `repeat_interleave` need not wait.
                called.add(operator)
            return operator(*args, **kwargs or {})

    def operators_that_wait(graph):
        called.clear()
        with Record():
            model(x, graph).sum().backward()
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        return [operator for operator in called if tags & set(operator.tags)]

    index, x = random_graph("directed")[0], torch.randn(12, 4)
    model = MERGCN(4, 8, 2, 3, residual=True, hops=2, kernel="torch")
    assert operators_that_wait(index)
    graph = PreparedGraph(index, heads=8)
    model(x, graph).sum().backward()
    assert not operators_that_wait(graph)


def test_dropout_needs_no_values_off_the_cpu():
    # Meta tensors have no values, so any read raises.
    with torch.inference_mode():
        graph = PreparedGraph(random_graph("directed")[0], heads=8).to("meta")
    model = MERGCN(4, 8, 2, 3, dropout=0.5, input_dropout=0.5, node_dropout=0.5).to("meta")
    model(torch.empty(12, 4, device="meta"), graph).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kernel", ["torch", "triton"])
def test_a_step_can_be_captured_in_a_cuda_graph(kernel):
    graph = PreparedGraph(random_graph("directed", device="cuda")[0], heads=8)
    model, x = MERGCN(4, 8, 2, 3, kernel=kernel).cuda(), torch.randn(12, 4, device="cuda")

    def step():
        return torch.autograd.grad(model(x, graph).square().sum(), list(model.parameters()))

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
        replayed = step()
    x.normal_()
    recording.replay()
    assert_close(replayed, step())


def test_a_mismatch_is_refused():
    index, weight = random_graph("directed")
    graph, x = PreparedGraph(index, heads=2), torch.randn(12, 4)
    for conv, arguments, message in [
        (SERWConv(4, 2, heads=3), (x, graph), "2 heads, but 3"),
        (SERWConv(4, 2), (x[:5], graph), "12 nodes"),
        (SERWConv(4, 2), (x, graph, weight), "its own weights"),
        (SERWConv(4, 2), (x, graph.to("meta")), "one device"),
        (SERWConv(4, 2, flow="target_to_source"), (x, graph), "flow="),
        (SERWConv(4, 2, variant="sym"), (x, graph), "variant="),
        (SERWConv(4, 2, add_self_loops=False), (x, graph), "add_self_loops="),
    ]:
        with pytest.raises(ValueError, match=message):
            conv(*arguments)
    with pytest.raises(ValueError, match="no gradient"):
        PreparedGraph(index, weight.requires_grad_(), heads=2)


@pytest.mark.parametrize("make", [SERWConv, lambda *sizes: MERGCN(*sizes, 2, heads=2)])
def test_forward_mode_is_refused_and_never_zero(make):
    layer, x = make(4, 2), torch.randn(12, 4)
    graph = PreparedGraph(random_graph("loops")[0], None, 12, heads=2)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: layer(x, graph), (x,), (x,))


def test_an_edge_index_is_not_told_a_size():
    index = EdgeIndex([[0, 1, 2], [1, 2, 3]])
    assert PreparedGraph(index, heads=2).matrix.shape == (4, 4)
    assert index.sparse_size() == (None, None)


def test_it_moves_with_its_data_and_takes_no_dtype():
    graph = PreparedGraph(random_graph("loops")[0], None, 12, heads=2)
    assert Data(graph=graph).to("meta").graph.matrix.device.type == "meta"
    with pytest.raises(TypeError):
        graph.to(torch.float64)


def test_without_target_features_the_graph_gives_their_number():
    conv, x, index = SERWConv(4, 2), (torch.randn(12, 4), None), torch.tensor([[5, 11], [0, 2]])
    matrix = torch.sparse_coo_tensor(index.flip(0), torch.ones(2), (3, 12))
    for graph in matrix, PreparedGraph(index, None, (12, 3), heads=1):
        assert_close(conv(x, graph), conv(x, index, size=(12, 3)))


def test_given_weights_take_no_walk_lengths():
    with pytest.raises(ValueError, match="walk_lengths"):
        PreparedGraph(torch.tensor([[0], [0]]), edge_serw=torch.ones(1, 1), walk_lengths=[5])
