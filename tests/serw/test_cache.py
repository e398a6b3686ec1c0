import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close

from pyg_mer import SERWConv
from pyg_mer.kernels.structure import sort_entries
from tests.graphs import dense_adjacency, random_graph
from tests.serw.oracle import layer_output, walk_matrices

pytestmark = pytest.mark.usefixtures("kernel")

X = torch.arange(48, dtype=torch.float64).sin().view(12, 4)


def layer(**options):
    return SERWConv(4, 2, **{"heads": 3, **options}).double()


def test_weights_are_derived_once_a_graph_for_all_steps_and_layers(derivations):
    graphs = [random_graph("directed", seed=seed) for seed in range(3)]
    convs = layer(dropout=0.5), layer(heads=1)
    for index, weight in graphs * 3:
        for conv in convs:
            conv(X, index.clone(), weight.clone()).sum().backward()
    assert len(derivations) == 3


def test_layers_with_other_options_do_not_share():
    index, _ = random_graph("directed")
    convs = layer(heads=1), layer(), layer(variant="sym"), layer(add_self_loops=False)
    for conv in convs:
        matrices = walk_matrices(index, None, 12, conv.heads, conv.variant, conv.self_loops)
        assert_close(conv(X, index), layer_output(conv, X, matrices))


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.data, lambda t: t.numpy()])
def test_never_stale_after_a_write(view):
    index, weight = random_graph("directed")
    conv, edge_serw = layer(), torch.rand(len(weight), 3, dtype=torch.float64)
    for written in (weight, weight, index[0], edge_serw):
        view(written)[-1] = (int(written[-1].sum()) + 1) % 12
        derived, given = walk_matrices(index, weight, 12, 3), dense_adjacency(index, edge_serw, 12)
        assert_close(conv(X, index, weight), layer_output(conv, X, derived))
        assert_close(conv(X, index, edge_serw=edge_serw), layer_output(conv, X, given))


def test_sparse_features_are_never_stale():
    index, _ = random_graph("directed")
    conv, x = layer(), torch.eye(12, 4, dtype=torch.float64).to_sparse_csr()
    conv(x, index)
    x.col_indices()[0] = 2
    x.values()[1] = 5
    assert_close(conv(x, index), conv(x.to_dense(), index))


def test_weights_that_need_a_gradient_are_not_cached():
    index, weight = random_graph("directed")
    conv = layer()
    conv(X, index, weight)
    weight.requires_grad_()
    first, second = (torch.autograd.grad(conv(X, index, weight).sum(), weight) for _ in range(2))
    assert_close(first, second)
    assert first[0].abs().sum() > 0


def test_training_after_inference_mode():
    index, weight = random_graph("directed", seed=7)
    conv, x = layer(), X.to_sparse_csr()
    with torch.inference_mode():
        expected = conv(x, index.clone(), weight.clone())
    out = conv(x, index, weight)
    out.sum().backward()
    assert_close(out, expected)
    assert conv.lin.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda conv: pickle.loads(pickle.dumps(conv))])
def test_copies_work_and_carry_no_graph(clone):
    index, conv = torch.randint(12, (2, 5000)), layer()
    size = len(pickle.dumps(conv))
    expected = conv(X, index)
    assert len(pickle.dumps(conv)) < size + 1000
    assert_close(clone(conv)(X, index), expected)


def test_the_graph_is_freed_with_the_layer():
    conv, seen = layer(), []
    conv.register_message_and_aggregate_forward_pre_hook(
        lambda _, inputs: seen.append(weakref.ref(inputs[0].pattern))
    )
    for seed in range(20, 26):
        conv(X, random_graph("directed", seed=seed)[0])
    assert [pattern() is not None for pattern in seen] == [False] * 3 + [True] * 3
    del conv
    gc.collect()
    assert all(pattern() is None for pattern in seen)


def test_a_layer_on_another_kernel_builds_its_own_weights(monkeypatch):
    x, index, calls = torch.randn(12, 4), random_graph("loops")[0], []
    sort = sort_entries.portable
    monkeypatch.setattr(sort_entries, "portable", lambda *given: calls.append(1) or sort(*given))
    first, second = SERWConv(4, 2, kernel="numba"), SERWConv(4, 2, kernel="torch")
    first(x, index)
    assert not calls
    second(x, index)
    assert calls
