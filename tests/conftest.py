import os
import re
from pathlib import Path

import pytest
import torch

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
if "cuda" not in DEVICES:
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--may-skip",
        default="",
        metavar="REGEX",
        help="fail if a test skips for a reason that does not match",
    )


def pytest_sessionstart():
    """PyG generates a class's code from its first instance, which must not be one with an LSTM."""
    from torch_geometric.nn import GraphConv, SAGEConv

    SAGEConv(1, 1), GraphConv(1, 1)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        reason = report.longrepr[-1]
        if not re.search(session.config.getoption("may_skip"), reason):
            reporter.write(f"\nMust not skip: {report.nodeid} ({reason})", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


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
