import pytest

from pyg_mer.embedding import pooling


@pytest.fixture(autouse=True)
def small_graphs_stay_apart(monkeypatch):
    """Otherwise the tests' small streams would all be joined into one graph."""
    monkeypatch.setattr(pooling, "SMALLEST_POOL", 0)
