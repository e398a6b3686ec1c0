"""The peers of `accelerate` must compute what it computes."""

import argparse

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from benchmarks import harness
from benchmarks.accelerate import layers, timing
from benchmarks.graphs import random_graph


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", layers.LAYERS)
def test_every_way_to_run_a_layer_gives_the_same_gradients(name, monkeypatch):
    data = Data(edge_index=random_graph(40, 80).unique(dim=1), num_nodes=40)
    monkeypatch.setattr(harness, "load", lambda *_: [data])
    options, found = argparse.Namespace(root=None, device=torch.device("cpu")), {}
    for way, make in layers.set_ups(name, "", options).items():
        torch.manual_seed(0)
        found[way] = make()()
    for way in found.keys() - {timing.OURS}:
        assert_close(found[way], found[timing.OURS], atol=1e-4, rtol=1e-4)
