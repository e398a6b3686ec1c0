"""What users stored with a release opens whole, and gives the outputs that it gave then."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, InMemoryDataset

from tests.stored import outputs
from tests.stored.write import MODELS, features, run_on_data_set


@pytest.fixture(params=["version1", "version2"])
def folder(request):
    return Path(__file__).parent / "stored" / request.param


def restored(name, stored):
    model = MODELS[name]()
    model.load_state_dict(stored[name]["state"])
    return model.eval()


def test_every_state_dict_gives_its_old_output(folder, kernel):
    stored = torch.load(folder / "models.pt", weights_only=True)
    expected = {name: entry["out"] for name, entry in stored.items() if isinstance(entry, dict)}
    outs = {
        name: restored(name, stored)(features(name, stored), stored["edge_index"])
        for name in expected
    }
    assert len(outs) >= 6
    assert_close(outs, expected, atol=1e-5, rtol=1e-5)


def test_a_processed_data_set_gives_its_old_output(folder, kernel):
    with torch.serialization.safe_globals([Data]):
        tensors, slices, kind = torch.load(folder / "data_set.pt", weights_only=True)
    data_set = InMemoryDataset()
    data_set.data, data_set.slices = kind.from_dict(tensors), slices
    stored = torch.load(folder / "models.pt", weights_only=True)
    out = run_on_data_set(restored("MERGCN", stored), data_set)
    assert_close(out, stored["on the data set"], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", outputs.METHODS)
def test_a_method_gives_its_stored_output(name, kernel):
    if name == "classifier":
        pytest.importorskip("sklearn")
    stored = torch.load(outputs.PATH, weights_only=True)
    out = outputs.METHODS[name](Data.from_dict(stored["graph"]))
    assert_close(out, stored[name], atol=1e-5, rtol=1e-5)
