import pytest
import torch
from torch_geometric.nn import LabelPropagation
from torch_geometric.utils import to_undirected

from pyg_mer import LaplacianLabelPropagation
from tests.graphs import FORMATS, KINDS, in_format, random_graph
from tests.propagation.oracles import (
    EXACT,
    affinity,
    assert_close,
    connected_graph,
    indicator,
    path,
    some_labels,
)

SETTINGS = [
    ("gfhf", {"class_mass": False}),
    ("gfhf", {"class_mass": True}),
    ("lgc", {"rho": 0.05}),
    ("mr", {"eta": 3.0}),
    ("lpqc", {"mu1": 2.0, "mu2": 0.3}),
    ("parw", {"absorption": 0.2}),
    ("parw", {"absorption": torch.linspace(0.1, 2, 12, dtype=torch.float64)}),
]


def table_3_1(method, A, Y, class_mass=None, rho=None, eta=None, mu1=None, mu2=None, absorption=0):
    # The pseudo-inverse gives 0 in components without a label.
    inverse, eye = torch.linalg.pinv, torch.eye(len(A), dtype=torch.float64)
    d, labelled = A.sum(1), Y.any(1)
    unit = A[A > 0].mean().nan_to_num(1)
    L, free = d.diag() - A, ~labelled
    if method == "gfhf":
        F = Y.clone()
        F[free] = inverse(L[free][:, free]) @ A[free][:, labelled] @ Y[labelled]
        if class_mass:
            F[free] = (F[free] / F[free].sum(0)).nan_to_num() * Y.sum(0) / Y.sum()
        return F
    if method == "lgc":
        S = (A / torch.outer(d, d).sqrt()).nan_to_num()
        return rho * inverse(eye - S + rho * eye) @ Y
    if method == "mr":
        return eta * inverse(L / unit + eta * eye * labelled) @ Y
    if method == "lpqc":
        return mu1 * inverse(L / unit + mu2 * eye) @ Y
    return inverse(L / unit + absorption * eye) @ (absorption * eye) @ Y


@pytest.mark.parametrize(("method", "parameters"), SETTINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_dense_solution(method, parameters, kind, device, kernel):
    y, (index, weight) = some_labels(device), random_graph(kind, device=device)
    model = LaplacianLabelPropagation(method, **EXACT, **parameters)
    result, Y = model.solve(y, index, None, weight), indicator(y)
    scores = table_3_1(method, affinity(index, weight, 12), Y, **parameters)
    reached = scores.abs().sum(1) > 1e-9
    assert result.converged and torch.equal(result.reached.cpu(), reached)
    assert_close(result.scores, scores)
    scores[~reached] = Y.sum(0) / Y.sum()
    assert_close(result.probabilities, torch.cat([Y[:7], scores[7:] / scores[7:].sum(1)[:, None]]))


def test_lgc_is_the_limit_of_pyg():
    y, index = some_labels(), to_undirected(connected_graph()[0])
    limit = LabelPropagation(100, 0.8)(indicator(y).float(), index)
    assert_close(LaplacianLabelPropagation("lgc", rho=0.25).solve(y, index).scores, limit, 1e-5)


@pytest.mark.parametrize("name", FORMATS)
def test_every_graph_format_agrees(name, device):
    y, (index, weight) = some_labels(device), random_graph("duplicated", device=device)
    model, (given, values) = LaplacianLabelPropagation("mr"), in_format(name, index, weight, 12)
    assert_close(model(y, given, None, values), model(y, index, None, weight), 1e-6)


def test_nodes_far_from_every_label_get_probabilities():
    y = torch.tensor([0, 1, 1, 1] + [-1] * 196)
    out = LaplacianLabelPropagation("lgc", rho=1.0)(y, path(200))
    assert_close(out.sum(1), torch.ones(200), 1e-6)
    assert_close(out[20:], torch.tensor([0.25, 0.75]).expand(180, 2), 1e-3)


def test_running_out_of_steps_warns():
    with pytest.warns(RuntimeWarning, match="did not converge"):
        result = LaplacianLabelPropagation("gfhf", max_iter=1).solve(some_labels(), path(12))
    assert not result.converged


@pytest.mark.parametrize(
    ("method", "parameters", "error", "message"),
    [
        ("harmonic", {}, ValueError, "'method'"),
        ("lgc", {"alpha": 0.9}, TypeError, "'alpha' is no parameter of 'lgc'.*rho"),
        ("lgc", {"rho": 0}, ValueError, "'rho'"),
        ("gfhf", {"class_mass": "no"}, ValueError, "'class_mass'"),
        ("parw", {"absorption": -torch.ones(12)}, ValueError, "'absorption'"),
        ("parw", {"absorption": torch.ones(3)}, ValueError, "'absorption' has shape"),
    ],
)
def test_bad_settings(method, parameters, error, message):
    with pytest.raises(error, match=message):
        LaplacianLabelPropagation(method, **parameters)(some_labels(), path(12))


def test_repr():
    expected = "LaplacianLabelPropagation('lgc', rho=0.1)"
    assert repr(LaplacianLabelPropagation("lgc", rho=0.1)) == expected
