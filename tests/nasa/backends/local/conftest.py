import pytest

from nasa.backends.local.attention import flash as fused


@pytest.fixture
def through_fused(monkeypatch):
    monkeypatch.setattr(fused, "fits", lambda q, v, scoring: not scoring.cap)
