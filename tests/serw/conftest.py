import gc

import pytest

from pyg_mer.serw import lookup


@pytest.fixture
def derivations(monkeypatch):
    """A list that grows by one each time that a layer derives walk weights."""
    gc.collect()  # Layers of earlier tests would share what they hold.
    calls, derive = [], lookup.walk_weights
    monkeypatch.setattr(lookup, "walk_weights", lambda *args: calls.append(1) or derive(*args))
    return calls
