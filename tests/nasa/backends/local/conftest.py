import pytest

from nasa.backends.local.attention import flash


@pytest.fixture
def through_fused(monkeypatch):
    monkeypatch.setattr(flash, "fits", lambda q, v, scoring: not scoring.cap)
