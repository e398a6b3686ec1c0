import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_mer import MERGCN, consistency_loss, serw_norm
from tests.graphs import random_graph
from tests.serw.oracle import layer_output, walk_matrices


@pytest.mark.parametrize("residual", [False, True])
def test_output_equals_the_dense_oracle_and_weights_are_derived_once(residual, device, derivations):
    index, weight = random_graph("loops", device=device)
    model = MERGCN(4, 8, 3, 5, heads=4, output_heads=6, residual=residual).to(device).double()
    assert [(conv.heads, conv.concat) for conv in model.convs] == [(4, True), (4, True), (6, False)]
    hidden = x = torch.randn(12, 4, dtype=torch.float64, device=device)
    matrices = walk_matrices(index, weight, 12, 6)
    for conv in model.convs:
        expected = layer_output(conv, hidden, matrices[: conv.heads])
        hidden = F.leaky_relu(expected)
    assert_close(model(x, index, weight.requires_grad_()).cpu(), expected)
    assert len(derivations) == 1
    looped, edge_serw = serw_norm(index, weight, heads=6)
    assert_close(model(x, looped, edge_serw=edge_serw).cpu(), expected)


@pytest.mark.parametrize(
    ("options", "width"),
    [({}, 16), ({"out_channels": 3, "jk": "cat"}, 3), ({"num_layers": 1, "out_channels": 3}, 3)],
)
def test_widths_follow_pygs_models(options, width):
    model = MERGCN(-1, 16, **{"num_layers": 2, **options})
    assert model(torch.randn(12, 4), random_graph("directed")[0]).shape == (12, width)
    assert repr(model) == f"MERGCN(-1, {width}, num_layers={model.num_layers})"


def test_normalisation_keeps_the_graphs_of_a_batch_apart():
    model = MERGCN(4, 8, 2, 3, norm="instance_norm")
    graphs = [
        Data(torch.randn(12, 4) + seed, random_graph("directed", seed=seed)[0]) for seed in (0, 5)
    ]
    batch = Batch.from_data_list(graphs)
    alone = torch.cat([model(data.x, data.edge_index) for data in graphs])
    assert_close(model(batch.x, batch.edge_index, batch=batch.batch), alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_input_dropout_touches_only_the_non_zeros(layout, device):
    dense = (torch.rand(200, 300, device=device) < 0.05).float()
    x, index = dense.to_sparse(layout=layout), torch.randint(200, (2, 400), device=device)
    model, seen = MERGCN(300, 8, 2, 3, input_dropout=0.75).to(device), []
    model.convs[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(x, index)
    assert len(seen[0].values) == dense.sum()
    assert seen[0].values.unique().tolist() == [0, 4]
    assert seen[0].values.mean().item() == pytest.approx(1, abs=0.1)
    assert_close(x.to_dense(), dense)
    assert_close(model.eval()(x, index), model(dense, index))


def test_a_state_dict_holds_parameters_only_and_loads_safely(tmp_path):
    x, (index, _) = torch.randn(12, 4), random_graph("directed")
    model, fresh = MERGCN(4, 8, 2, 3, residual=True), MERGCN(-1, 8, 2, 3, residual=True)
    expected = model(x, index)
    # Stored models depend on these names.
    assert set(model.state_dict()) == {
        f"convs.{layer}.{name}" for layer in (0, 1) for name in ("lin.weight", "res.weight", "bias")
    }
    torch.save(model.state_dict(), tmp_path / "model.pt")
    fresh.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
    assert_close(fresh(x, index), expected)


def test_hidden_width_must_suit_the_heads():
    with pytest.raises(ValueError, match="multiple of 'heads'"):
        MERGCN(4, 10, 2, 3)


@pytest.mark.parametrize("sparse", [False, True])
def test_node_dropout_drops_whole_rows(sparse):
    x, model = torch.ones(2000, 3), MERGCN(3, 8, 2, 3, node_dropout=0.75)
    dropped = model.input_dropout(x.to_sparse_csr() if sparse else x) @ torch.eye(3)
    assert dropped.unique(dim=0).tolist() == [[0, 0, 0], [4, 4, 4]]
    assert dropped.mean().item() == pytest.approx(1, abs=0.15)
    assert torch.equal(model.eval().input_dropout(x), x)


def test_dropout_follows_torchs_seed():
    model, x, (index, _) = (
        MERGCN(4, 8, 2, 3, dropout=0.5),
        torch.randn(12, 4),
        random_graph("loops"),
    )
    outputs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outputs.append(model(x, index))
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.allclose(outputs[0], outputs[2])


@pytest.mark.parametrize(
    ("options", "of_edges", "of_features"),
    [
        ({"dropout": 0.5}, 0.5, 0.5),
        ({"dropout": 0.5, "edge_dropout": 0}, 0, 0.5),
        ({"edge_dropout": 0.25}, 0.25, 0),
    ],
)
def test_edges_and_features_may_be_dropped_at_different_rates(options, of_edges, of_features):
    model, x = MERGCN(4, 8, 2, 3, 4, **options), torch.ones(500, 4)
    for conv in model.convs:
        inputs = x.repeat(1, conv.in_channels // 4), torch.randint(500, (2, 4000))
        weights = conv(*inputs, return_attention_weights=True)[1][1]
        assert (weights == 0).float().mean() == pytest.approx(of_edges, abs=0.05)
    assert (model.dropout(x) == 0).float().mean() == pytest.approx(of_features, abs=0.05)
    with pytest.raises(ValueError, match="edge_dropout"):
        MERGCN(4, 8, 2, 3, edge_dropout=1.5)


def test_the_output_layer_may_have_hops_of_its_own():
    assert [conv.hops for conv in MERGCN(4, 8, 3, 3, hops=2).convs] == [2, 2, 2]
    assert [conv.hops for conv in MERGCN(4, 8, 3, 3, output_hops=5).convs] == [1, 1, 5]


def test_consistency_loss_pulls_towards_the_sharpened_teacher():
    logits = torch.zeros(3, 2, requires_grad=True)
    teacher = torch.tensor([[0.75, 0.25]] * 3).log().requires_grad_()
    loss = consistency_loss(logits, teacher)  # Squaring turns 3 : 1 into 9 : 1.
    assert loss.item() == pytest.approx(2 * 0.4**2)
    assert torch.autograd.grad(loss, teacher, allow_unused=True) == (None,)
    with pytest.raises(ValueError, match="same nodes"):
        consistency_loss(logits, teacher[:1])


def test_stored_parameters_keep_their_names_and_shapes():
    """Users' saved models depend on these."""
    state = MERGCN(5, 6, 2, 7, heads=3, output_heads=2, residual=True).state_dict()
    assert {name: tuple(value.shape) for name, value in state.items()} == {
        "convs.0.bias": (6,),
        "convs.0.lin.weight": (6, 5),
        "convs.0.res.weight": (6, 5),
        "convs.1.bias": (7,),
        "convs.1.lin.weight": (14, 6),
        "convs.1.res.weight": (7, 6),
    }


def test_edge_features_where_gat_takes_them_are_refused():
    x, (index, _) = torch.randn(12, 4), random_graph("directed")
    with pytest.raises(TypeError, match=r"edge_serw=.*GATConv"):
        MERGCN(4, 8, 2, 3)(x, index, None, torch.rand(index.size(1), 16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dense_words_are_multiplied_sparsely_and_never_stale(dtype):
    x, index = (torch.rand(40, 200) < 0.05).to(dtype), torch.randint(40, (2, 99))
    model, reference = (MERGCN(200, 8, 2, 3, kernel=name).to(dtype) for name in ("auto", "torch"))
    reference.load_state_dict(model.state_dict())
    for _ in range(2):
        with torch.profiler.profile(record_shapes=True) as profile:
            out = model(x, index)
        assert not any(
            e.input_shapes[:1] == [[40, 200]] for e in profile.events() if "mm" in e.name
        )
        expected = reference(x, index)
        assert_close(out, expected)
        assert_close(
            *(
                torch.autograd.grad(y.sum(), m.parameters())
                for y, m in ((out, model), (expected, reference))
            )
        )
        x.numpy()[:, 199] += 2
    assert torch.autograd.grad(model(x.requires_grad_(), index).sum(), x)[0].count_nonzero() > 4000


@pytest.mark.parametrize("option", ["output_heads", "output_hops"])
@pytest.mark.parametrize("ending", [{"out_channels": 3, "jk": "cat"}, {}])
def test_options_of_an_output_layer_that_does_not_exist_are_refused(option, ending):
    with pytest.raises(ValueError, match=option):
        MERGCN(4, 8, 2, **ending, **{option: 2})
