"""What holds for every method and mode, on seeded graphs."""

import pytest
import torch

from pyg_mer import ImbalancedLabelPropagation, LaplacianLabelPropagation
from tests.propagation.oracles import assert_close, communities

MODES = {
    **{name: LaplacianLabelPropagation(name) for name in ("gfhf", "lgc", "mr", "lpqc", "parw")},
    **{name: ImbalancedLabelPropagation() for name in ("default", "x", "prior", "ranking")},
    **{
        name: ImbalancedLabelPropagation(multilabel=True)
        for name in ("tags", "tags x", "tags prior")
    },
    "fixed": ImbalancedLabelPropagation(0.2),
    "balanced": ImbalancedLabelPropagation(balanced=True),
    "balanced x": ImbalancedLabelPropagation(balanced=True),
}
pytestmark = [pytest.mark.parametrize("mode", MODES), pytest.mark.parametrize("seed", range(2))]


@pytest.fixture
def inputs(mode, seed, device):
    """Three communities, a second component with labels, one without, and isolated nodes."""
    torch.manual_seed(seed)
    y, index, x = communities()
    index = torch.cat([index, torch.tensor([[180, 181, 182, 184], [181, 182, 183, 185]])], dim=1)
    y, x = torch.cat([y, torch.tensor([0, 0, 1, 1, 2, 2, 0, 1])]), torch.cat([x, x[:8] + 0.1])
    mask = torch.rand(188) < 0.45
    mask[180:] = torch.tensor([1, 0, 0, 1, 0, 0, 1, 0])
    given = {
        "y": y,
        "mask": mask,
        "edge_index": index,
        "edge_weight": torch.rand(index.size(1)) + 0.1,
    }
    if "tags" in mode:
        given["y"] = torch.stack([y == 0, y < 2, x[:, 5] > 0], dim=1).float()
    if "x" in mode.split():
        given["x"] = x
    if "prior" in mode:
        given["prior"] = x[:, :3].softmax(1)
    return {name: value.to(device) for name, value in given.items()}


def run(mode, inputs):
    result = MODES[mode].solve(**inputs)
    return result.ranking if mode == "ranking" else result.probabilities


def test_renumbering_the_nodes_changes_nothing(mode, inputs):
    order = torch.randperm(188).to(inputs["y"].device)
    moved = {name: value[order] for name, value in inputs.items() if "edge" not in name}
    moved["edge_index"] = order.argsort()[inputs["edge_index"]]
    assert_close(run(mode, inputs | moved), run(mode, inputs)[order], 1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e30])
def test_the_unit_of_the_weights_changes_nothing(mode, inputs, scale):
    scaled = inputs | {"edge_weight": scale * inputs["edge_weight"]}
    assert_close(run(mode, scaled), run(mode, inputs), 1e-4)


def test_labels_outside_the_mask_affect_nothing(mode, inputs):
    y = inputs["y"].clone()
    y[~inputs["mask"]] = 7
    assert torch.equal(run(mode, inputs | {"y": y}), run(mode, inputs))


def test_the_inputs_and_the_generator_are_left_alone(mode, inputs, kernel):
    before, state = {name: value.clone() for name, value in inputs.items()}, torch.get_rng_state()
    assert run(mode, inputs).isfinite().all() and torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(inputs[name], before[name]) for name in inputs)
