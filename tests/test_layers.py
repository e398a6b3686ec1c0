"""What both layers have in common."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import pyg_mer
from pyg_mer import GATConv, SERWConv
from pyg_mer.sparse import read_features
from tests.graphs import random_graph

LAYERS = [GATConv, SERWConv]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("entry", [(1, 8), (1, 10**8), (12, 0), (1, -1)])
def test_sparse_features_outside_their_shape_are_refused(kind, entry):
    x = torch.sparse_coo_tensor(torch.tensor([entry]).t(), [1.0], (12, 8), check_invariants=False)
    for read in read_features, lambda x: kind(8, 2)(x, random_graph("directed")[0]):
        with pytest.raises(IndexError, match="The sparse 'x' names"):
            read(x)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("targets", [np.int64(6), torch.tensor(6)])
def test_a_size_of_another_integer_type(kind, targets):
    conv, x, index = kind(4, 2), (torch.randn(12, 4), None), torch.randint(6, (2, 20))
    assert_close(conv(x, index, size=(12, targets)), conv(x, index, size=(12, 6)))


@pytest.mark.parametrize("kind", LAYERS)
def test_a_vectorised_jacobian(kind, kernel):
    conv, x, index = kind(4, 2, heads=3, dropout=0.5), torch.randn(12, 4), random_graph("loops")[0]

    def run(x):
        torch.manual_seed(1)
        return conv(x, index)

    assert_close(jacobian(run, x, vectorize=True), jacobian(run, x))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("threads", [1, 2])
def test_a_warm_step_crosses_at_most_fifteen_files(kind, threads, set_threads):
    set_threads(threads)
    conv, x, index = kind(64, 8, heads=8), torch.randn(700, 64), torch.randint(700, (2, 2000))
    conv(x, index).sum().backward()
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        conv(x, index).sum().backward()
    finally:
        sys.setprofile(None)
    assert 5 < sum(file.is_relative_to(Path(pyg_mer.__file__).parent) for file in files) <= 15
