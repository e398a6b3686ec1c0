import os
from pathlib import Path

import pytest
import torch

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
if "cuda" not in DEVICES:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request):
    """Runs a test once on every kind of device present."""
    return torch.device(request.param)


@pytest.fixture(params=["auto", "torch"])
def kernel(request):
    """Runs a test on the default kernels, and on torch's operators, which a GPU uses."""
    from pyg_mer import use_kernel  # Not above: it imports Triton, which reads the environment.

    with use_kernel(request.param):
        yield request.param


@pytest.fixture(scope="session")
def data_root():
    root = os.environ.get("PYG_MER_DATA")
    if not root:
        pytest.skip("set PYG_MER_DATA to a folder that holds the data sets")
    return Path(root)
