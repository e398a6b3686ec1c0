import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import to_undirected

from pyg_mer import entropy_rate, serw_norm
from tests.graphs import FORMATS, KINDS, as_stored, dense_adjacency, in_format, random_graph
from tests.serw.oracle import VARIANTS, walk_matrices, walk_matrix

pytestmark = pytest.mark.usefixtures("kernel")

EDGE = torch.tensor([[0, 1], [1, 0]])


def star_with_tail(leaves, tail=0):
    ends = torch.arange(1, leaves + tail + 1)
    return to_undirected(torch.stack([torch.where(ends <= leaves, 0, ends - 1), ends]))


def maximal(edge_index, weight=None, **options):
    return serw_norm(
        edge_index,
        weight,
        walk_lengths=[math.inf],
        variant="unnorm",
        dtype=torch.float64,
        **options,
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("weights", ["none", "positive", "some zero"])
def test_weights_equal_the_dense_oracle(kind, variant, loops, weights, device):
    index, weight = random_graph(kind, device=device)
    if weights == "none":
        weight = None
    elif weights == "some zero":
        weight = weight * ((weight > 0.4) | (index[0] == index[1]))
        weight[:2] *= index[0, :2] == index[1, :2]
    out_index, out = serw_norm(
        index, weight, 12, heads=5, variant=variant, add_self_loops=loops, dtype=torch.float64
    )
    assert torch.equal(out_index[:, : index.size(1)], index)
    assert_close(
        dense_adjacency(out_index, out, 12), walk_matrices(index, weight, 12, 5, variant, loops)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_unit_of_the_weights_changes_nothing(kind, variant, loops, unit, device):
    index, weight = random_graph(kind, num_edges=16, device=device)
    options = {"heads": 6, "variant": variant, "add_self_loops": loops}
    assert_close(*(serw_norm(index, each, **options)[1] for each in (weight, weight * unit)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_edge_of_an_acyclic_graph_keeps_a_weight(variant, device):
    index, weight = random_graph("directed", 40, 120, device=device)
    forward = index[0] < index[1]
    options = {"walk_lengths": [0, 1, 7, 40], "variant": variant, "add_self_loops": False}
    assert (serw_norm(index[:, forward], weight[forward], **options)[1] > 0).all()


def test_a_new_loop_weighs_the_mean_of_its_nodes_edges():
    index, weight = torch.tensor([[1, 2, 0, 3], [0, 0, 1, 0]]), torch.tensor([2.0, 7, 3, 0])
    edges, out = serw_norm(index, weight, heads=1, variant="unnorm")
    assert_close(out[edges[1] == 0, 0], torch.tensor([2.0, 7, 0, 4]) / 13)


def test_figure_4_1():
    index = torch.tensor([[0, 0, 0, 1, 1, 1, 2, 2, 3], [1, 2, 3, 4, 5, 6, 7, 8, 9]])
    _, out = serw_norm(
        index, heads=2, variant="unnorm", add_self_loops=False, flow="target_to_source"
    )
    assert_close(out[:3].T, torch.tensor([[1 / 3, 1 / 3, 1 / 3], [1 / 2, 1 / 3, 1 / 6]]))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_weights(name):
    index, weight = random_graph("duplicated")
    out = serw_norm(*in_format(name, index, weight, 12), 12, heads=3)
    assert_close(dense_adjacency(*out, 12), walk_matrices(*as_stored(name, index, weight), 12, 3))


@pytest.mark.parametrize("variant", VARIANTS)
def test_parallel_edges_share_in_proportion(variant):
    index = torch.tensor([[0, 0, 1, 2], [1, 1, 0, 1]])
    _, out = serw_norm(index, torch.tensor([1.0, 3.0, 9.0, 1.0]), heads=3, variant=variant)
    assert_close(out[1], 3 * out[0])


def test_mixed_heads_differ_where_those_of_rw_are_nearly_one():
    index = KarateClub()[0].edge_index

    def leading_share(variant):
        squares = torch.linalg.svdvals(serw_norm(index, heads=8, variant=variant)[1]).square()
        return squares[0] / squares.sum()

    assert leading_share("mixed") < 0.8 < 0.98 < leading_share("rw")


@pytest.mark.parametrize("variant", VARIANTS)
def test_weights_do_not_depend_on_the_rest_of_the_batch(variant):
    small, _ = random_graph("undirected")
    options = {"walk_lengths": [0, 19, 400], "variant": variant}
    _, alone = serw_norm(small, **options)
    _, together = serw_norm(torch.cat([small, star_with_tail(10_000) + 12], dim=1), **options)
    assert together.isfinite().all()
    assert_close(together[: small.size(1)], alone[: small.size(1)])


def test_explicit_lengths_pick_heads():
    index, weight = random_graph("directed")
    _, picked = serw_norm(index, weight, walk_lengths=[4, 0, 4])
    assert_close(picked, serw_norm(index, weight, heads=5)[1][:, [4, 0, 4]])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["directed", "duplicated"])
def test_gradients_to_raw_weights(variant, kind):
    index, weight = random_graph(kind)

    def weights(weight):
        return serw_norm(index, weight, 13, heads=5, variant=variant)[1]

    assert torch.autograd.gradcheck(weights, weight.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_gradients_stay_finite_at_zero_weights_and_dead_ends(variant):
    index, weight = random_graph("directed", num_edges=14)
    weight[::3] = 0
    _, out = serw_norm(
        index, weight.requires_grad_(), heads=8, variant=variant, add_self_loops=False
    )
    out.square().sum().backward()
    assert weight.grad.isfinite().all()


def test_maximal_walk_is_the_limit_in_each_component(device):
    index, weight = random_graph("disconnected", device=device)
    limit = serw_norm(index, weight, walk_lengths=[2000], variant="unnorm")[1]
    assert_close(maximal(index, weight)[1], limit)


def test_maximal_walk_is_right_where_the_eigenvector_underflows():
    index = star_with_tail(400, tail=300)
    limit = serw_norm(index, walk_lengths=[1500], variant="unnorm", dtype=torch.float64)[1]
    assert_close(maximal(index)[1], limit)


def test_maximal_walk_on_a_bipartite_graph_is_equation_4_6():
    index = star_with_tail(3, tail=4)
    adjacency = dense_adjacency(index, None, 8)
    values, vectors = torch.linalg.eigh(adjacency)
    leading = vectors[:, -1]
    expected = adjacency * leading / (values[-1] * leading[:, None])
    assert_close(dense_adjacency(*maximal(index, add_self_loops=False), 8)[0], expected)


def test_entropy_rate_equals_appendix_b(device):
    index, weight = random_graph("undirected", device=device)
    expected = []
    for length in range(4):
        transitions = walk_matrix(dense_adjacency(index, weight, 12), length, "unnorm")
        stationary = transitions.matrix_power(4096)[0]
        expected.append(-(stationary[:, None] * transitions.xlogy(transitions)).sum())
    rates = entropy_rate(index, weight, heads=4, add_self_loops=False)
    assert_close(rates.cpu(), torch.stack(expected))


def test_no_walk_has_a_higher_rate_than_the_maximal_one():
    index = star_with_tail(5, tail=4)
    rates = entropy_rate(index, walk_lengths=[0, 1, 2, 5, math.inf])
    adjacency = dense_adjacency(index, None, 10) + torch.eye(10)
    assert_close(rates[-1], torch.linalg.eigvalsh(adjacency)[-1].log())
    assert (rates[:-1] < rates[-1]).all()


def test_components_count_by_their_nodes():
    triangle = to_undirected(torch.tensor([[0, 1, 2], [1, 2, 0]]))
    rate = entropy_rate(torch.cat([triangle, EDGE + 3], dim=1), num_nodes=6, heads=1)
    assert rate.item() == pytest.approx((3 * math.log(3) + 2 * math.log(2)) / 6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "'heads'"),
        ({"heads": 0}, ValueError, "at least 1"),
        ({"heads": 1, "variant": "gcn"}, ValueError, "'unnorm', 'sym', 'rw'"),
        ({"heads": 1, "flow": "up"}, ValueError, "'flow'"),
        ({"heads": 1, "dtype": torch.long}, TypeError, "floating"),
        ({"walk_lengths": [1.5]}, ValueError, "non-negative integers"),
        ({"walk_lengths": [0], "heads": 2}, ValueError, "one of them"),
        ({"walk_lengths": [math.inf]}, ValueError, "'unnorm' only"),
        ({"heads": 1, "num_nodes": 2**31}, ValueError, "too large"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        serw_norm(EDGE, **options)


def test_maximal_walk_and_rate_refuse_what_they_cannot_define():
    with pytest.raises(ValueError, match="undirected"):
        maximal(EDGE[:, :1])
    with pytest.raises(ValueError, match="undirected"):
        entropy_rate(EDGE, torch.tensor([1.0, 2.0]), heads=1)
    with pytest.raises(ValueError, match="no gradient"):
        maximal(EDGE, torch.ones(2, requires_grad=True))


def path(nodes):
    return to_undirected(torch.arange(nodes).unfold(0, 2, 1).t())


def test_maximal_walk_on_a_long_path_follows_the_sine():
    index, nodes = path(5000), 5000
    angle = torch.pi / (nodes + 1)
    leading = (torch.arange(1, nodes + 1, dtype=torch.float64) * angle).sin()
    expected = leading[index[0]] / (2 * math.cos(angle) * leading[index[1]])
    assert_close(maximal(index, add_self_loops=False)[1][:, 0], expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("kind", ["thin", "with a dense part"])
def test_maximal_walk_is_reversible_far_into_a_tail(kind):
    """Only the leading eigenvector makes `W[i, j] W[j, i] / A[i, j]^2` the same on every edge."""
    index = star_with_tail(400, tail=3000)
    if kind != "thin":
        index = to_undirected(torch.cat([index, torch.randint(3400, 3700, (2, 900))], dim=1))
    edges, weights = maximal(index)
    there, back = (weights[(a * 4000 + b).argsort(), 0] for a, b in (edges, edges.flip(0)))
    assert_close(there * back, (there * back).mean().expand_as(there), atol=0, rtol=1e-6)


def test_maximal_walk_treats_the_two_bells_of_a_barbell_alike():
    bell = torch.combinations(torch.arange(20)).t()
    edges, weights = maximal(to_undirected(torch.cat([bell, path(32) + 19, bell + 50], dim=1)))
    matrix = dense_adjacency(edges, weights, 70)[0]
    assert_close(matrix, matrix.flip(0, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_the_last_four_bits_mark_the_difference_of_the_ends(flow, dtype):
    edges = torch.randint(30, (2, 200), dtype=torch.int32)
    index, weights = serw_norm(edges, torch.ones(200, dtype=dtype), heads=3, flow=flow)
    bits = weights.view(torch.int32 if dtype == torch.float32 else torch.int64)[:, 0] & 15
    steps = ((index[1] - index[0]) * (1 if flow == "source_to_target" else -1)).tolist()
    sizes = [abs(step) % 3 + 1 if step else 0 for step in steps]
    assert bits.tolist() == [8 + (n if s > 0 else -n) for s, n in zip(steps, sizes, strict=True)]
