import math

import pytest
import torch
from sklearn import metrics
from torch_geometric.utils import grid

from pyg_mer import ImbalancedLabelPropagation, ValuePropagation
from tests.propagation.oracles import assert_close, communities, path

MODEL = ValuePropagation()


def r2_score(*given):
    return metrics.r2_score(*(each.tolist() for each in given))


def field():
    """A smooth part that only the graph shows, and a rough part that only `x` does."""
    (index, place), x = grid(40, 40), torch.randn(1600, 3)
    y = (place[:, 0] / 5).sin() + (place[:, 1] / 7).cos() + x[:, 0]
    return y, index, torch.rand(1600) < 0.25, x


def test_the_graph_and_the_features_each_explain_their_part(device):
    y, index, mask, x = field()
    alone, both = (
        MODEL.solve(y.to(device), index.to(device), mask.to(device), x=rows)
        for rows in (None, x.to(device))
    )
    scores = [r2_score(y[~mask], each.values.cpu()[~mask]) for each in (alone, both)]
    assert 0.35 < scores[0] < 0.55 and scores[1] > 0.9
    assert both.estimated_r2 == pytest.approx(r2_score(y[mask], both.out_of_fold.cpu()), abs=1e-5)
    assert both.estimated_r2 == pytest.approx(scores[1], abs=0.04)
    assert torch.equal(both.values.cpu()[mask], y[mask])


@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (-3, 0), (1e6, 1e12)])
def test_the_unit_of_the_values_changes_nothing(scale, shift):
    y, index, mask, x = field()
    found = MODEL(scale * y.double() + shift, index, mask, x=x)
    assert found.dtype == torch.float64
    assert_close((found - shift) / scale, MODEL(y.double(), index, mask, x=x), 0.02)


def test_unknown_values_are_nan_or_outside_the_mask():
    y, index, mask, _ = field()
    expected = MODEL(y.where(mask, torch.nan), index)
    assert torch.equal(MODEL(y.where(mask, torch.inf), index, mask), expected)
    assert torch.equal(MODEL(y[:, None].numpy(), index, mask.nonzero()), expected[:, None])


def test_one_wild_value_leaves_the_others_finite():
    y, index, mask, _ = field()
    y[mask.nonzero()[0]] = 1e30
    assert MODEL(y, index, mask).isfinite().all()


@pytest.mark.parametrize("known", [[3], [0, 4, 7]])
def test_equal_values_are_predicted_everywhere(known):
    assert (MODEL(torch.full((9,), -7), path(8), torch.tensor(known)) == -7).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (torch.ones(5, 2), "one column at a time"),
        (torch.full((5,), torch.nan), "needs known values"),
        (torch.tensor([0, 1, torch.inf, 2, 3]), "all finite"),
    ],
)
def test_bad_values(y, message):
    with pytest.raises(ValueError, match=message):
        MODEL(y, path(5))


@pytest.mark.parametrize(
    "y", [torch.randint(5000, (200,)), torch.rand(200), torch.arange(200) ** 5]
)
def test_numbers_given_as_classes_point_to_it(y):
    with pytest.raises(ValueError, match="ValuePropagation"):
        ImbalancedLabelPropagation()(y, path(200))


@pytest.mark.parametrize(("first", "step"), [(0, 1), (100, 1), (0, 2), (1001, 10)])
def test_one_label_for_each_of_many_classes_is_no_error(first, step):
    members = torch.arange(400)
    y, index = first + step * (members % 40), torch.stack([members, members % 40])
    assert torch.equal(ImbalancedLabelPropagation()(y, index, members[-40:]).argmax(1), y)


def test_known_values_that_lie_high_do_not_push_the_others_far_down():
    y, index, mask, x = field()
    mask &= x[:, 0] > -1
    assert r2_score(y[~mask], MODEL(y, index, mask, x=x)[~mask]) > 0.85


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_timestamps_keep_their_digits(dtype):
    y, index, mask, x = field()
    y = (100 * y).to(dtype) + 1_700_000_000
    found = MODEL(y, index, mask, x=x)
    assert found.dtype == torch.float64 and torch.equal(found[mask], y[mask].double())
    assert r2_score(y[~mask], found[~mask]) > 0.9


@pytest.mark.parametrize("wild", [[1e3], [-1e9], [1e3, -1e4, 1e5]])
def test_wild_values_do_not_spoil_the_others(wild):
    y, index, mask, x = field()
    y, nodes = y - x[:, 0], mask.nonzero()[::100, 0][: len(wild)]
    found = MODEL(y.index_copy(0, nodes, torch.tensor(wild)), index, mask)
    assert (found - y)[~mask].abs().median() < 0.12 and found[nodes].tolist() == wild


def test_rare_values_among_zeros_are_not_wild():
    rare, index, _ = communities((1984, 16), stray=0.0)
    found = MODEL(50.0 * rare, index, torch.arange(0, 2000, 2))[1::2]
    assert r2_score(50.0 * rare[1::2], found) > 0.8


@pytest.mark.parametrize("known", [[3], [0, 4, 7]])
def test_equal_values_have_no_r2(known):
    result = MODEL.solve(torch.full((9,), 0.1).double(), path(9), torch.tensor(known))
    assert math.isnan(result.estimated_r2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_short_run_of_far_values_is_neither_wild_nor_overshot(noise, sign):
    y = noise * torch.randn(2000)
    y[700:711] += 50
    y[100] = 1e6 * noise
    found = sign * MODEL(sign * y, path(2000), torch.arange(0, 2000, 2))
    assert (found[701:710] - 50).abs().max() < 3 and found[701:710].max() < 53
    assert found[101:690].abs().median() < 1


@pytest.mark.parametrize("known", [5, 30, 100])
def test_a_straight_line_is_interpolated(known):
    y = torch.arange(300.0)
    assert_close(MODEL(y, path(300), torch.linspace(0, 299, known).long()) - y, 0 * y, 3)


@pytest.mark.parametrize("known", [3, 5])
def test_noise_does_not_bend_a_line_of_a_few_values(known):
    y, nodes = torch.arange(300.0), torch.linspace(0, 299, known).long()
    errors = [MODEL(y, path(300), nodes, x=torch.randn(300, 3)) - y for _ in range(5)]
    assert torch.stack(errors).square().mean() < 0.1 * y.var()


def test_values_known_at_peaks_and_troughs_are_not_turned_upside_down():
    y = (torch.arange(800) * torch.pi / 20).cos()
    assert r2_score(y, MODEL(y, path(800), torch.arange(0, 800, 20))) > 0.8


def test_the_ends_of_a_few_values_are_not_taken_for_wild():
    y = torch.arange(300.0)
    assert_close(MODEL(y, path(300), torch.tensor([0, 130, 150, 170, 299])) - y, 0 * y, 3)
