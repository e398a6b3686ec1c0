import pytest
import torch

from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation
from tests.propagation.oracles import (
    EXACT,
    affinity,
    assert_close,
    connected_graph,
    equation_3_8,
    indicator,
    path,
    some_labels,
)


@pytest.fixture(params=[ImbalancedLabelPropagation(), LaplacianLabelPropagation("lgc")], ids=repr)
def model(request):
    return request.param


def test_every_form_of_labels_agrees(model, device):
    y, index = some_labels(device), connected_graph(device=device)[0]
    mask, rows = y >= 0, indicator(y).float().to(device)
    nodes = mask.nonzero().flatten()
    forms = [
        (y.int(), None),
        (y.float(), None),
        (y[:, None], None),
        (y.where(mask, -100), None),
        (y.float().where(mask, torch.nan), None),
        (rows.where(mask[:, None], torch.nan), None),
        (rows.where(mask[:, None], -1), None),
        (y, torch.ones_like(mask)),
        (y.where(mask, 10**12), mask),
        (y.where(mask, -7), mask[:, None]),
        (y.float().where(mask, torch.nan), mask.cpu()),
        (y.where(mask, 1).byte(), mask.byte()),
        (y.where(mask, 1), nodes.flip(0).repeat(2).int()),
        (rows, None),
        (rows.long(), None),
        (rows.bool(), None),
        (rows.to_sparse(), None),
        (rows.where(mask[:, None], torch.nan), nodes),
    ]
    expected = model(y, index)
    for labels, given in forms:
        assert_close(model(labels, index, given), expected, 1e-6)


def test_soft_rows():
    index, weight = connected_graph()
    Y = torch.rand(12, 3, dtype=torch.float64) * (torch.arange(12) < 5)[:, None]
    result = ImbalancedLabelPropagation(0.3, decay=0, **EXACT).solve(Y, index, None, weight)
    assert_close(result.scores, equation_3_8(affinity(index, weight, 12), Y, 0.3))
    assert_close(result.probabilities[:5], Y[:5] / Y[:5].sum(1, keepdim=True))


def test_classes_without_labels_get_zero_columns(model, device):
    y, index = some_labels(device), path(12).to(device)
    wide = model(torch.where(y >= 0, 2 * y + 1, y), index, num_classes=7)
    assert_close(wide[:, 1::2], model(y, index), 1e-6)
    assert wide.size(1) == 7 and not wide[:, ::2].any()


Y = some_labels()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": Y.tolist()}, TypeError, "'y' must be a tensor"),
        ({"y": Y.view(12, 1, 1)}, ValueError, "'y' must have shape"),
        ({"y": torch.full((12,), -1)}, ValueError, "'y' has no label"),
        ({"y": torch.zeros(12, 3)}, ValueError, "'y' has no label"),
        ({"mask": Y < 0}, ValueError, "no label inside the mask"),
        ({"mask": Y[:0]}, ValueError, "no label inside the mask"),
        ({"y": Y - 0.5}, ValueError, "'y' holds -0.5"),
        ({"y": Y.byte()}, ValueError, "uint8 and holds 255"),
        ({"y": torch.ones(12, 2)}, ValueError, "multilabel=True"),
        ({"y": Y.abs() / 2}, ValueError, "'y' holds 0.5"),
        ({"y": Y.abs() * torch.nan}, ValueError, "'y' has no label"),
        ({"y": torch.tensor([-1, 2.0]).expand(12, 2)}, ValueError, "finite and non-negative"),
        ({"y": torch.ones(12, 2) * torch.inf}, ValueError, "finite and non-negative"),
        ({"y": Y.where(Y != 2, 10**14)}, ValueError, "'y' names class 100000000000000"),
        ({"num_classes": 10**14}, ValueError, "'num_classes' is 100000000000000"),
        ({"y": torch.arange(10**6)}, ValueError, "class 999999 for 1000000 nodes"),
        ({"num_classes": 2}, ValueError, "'num_classes' is 2"),
        ({"y": Y[:9]}, IndexError, "names node 11"),
        ({"mask": Y[:9] > 0}, ValueError, "'mask' has 9 entries"),
        ({"mask": torch.ones(12, 2, dtype=torch.bool)}, ValueError, "one split"),
        ({"mask": torch.tensor([0, 12])}, IndexError, "'mask' names node 12"),
        ({"mask": torch.tensor([0, -1])}, IndexError, "'mask' names node -1"),
        ({"mask": (Y >= 0).long()}, TypeError, "0 or 1 for every node"),
        ({"mask": (Y >= 0).float()}, TypeError, "'mask' must be boolean"),
        ({"mask": [0, 1]}, TypeError, "'mask' must be a tensor"),
        ({"edge_weight": torch.ones(5)}, ValueError, "'edge_weight' has 5 rows"),
        ({"edge_weight": -torch.ones(11)}, ValueError, "finite and non-negative"),
        ({"edge_weight": torch.ones(11) * torch.nan}, ValueError, "finite and non-negative"),
        ({"y": Y.to("meta")}, ValueError, "'y' is on meta"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        ImbalancedLabelPropagation()(**{"y": Y, "edge_index": path(12)} | arguments)
