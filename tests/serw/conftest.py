import gc

import pytest

from pyg_mer.serw import builder


@pytest.fixture
def derivations(monkeypatch):
    """A list that grows by one each time that a layer derives walk weights."""
    gc.collect()  # Layers of earlier tests would share what they hold.
    calls, derive = [], builder.WalkGraph
    monkeypatch.setattr(builder, "WalkGraph", lambda *a, **k: calls.append(1) or derive(*a, **k))
    return calls
